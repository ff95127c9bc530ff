"""An evaluation's figures as titled tables, for the terminal and for the report alike."""

from typing import Any

Table = tuple[str, list[str], list[list[str]]]

_COLUMNS = {
    "objects": "objects",
    "ap50": "AP50",
    "ap": "AP",
    "ap75": "AP75",
    "mean_iou": "mean IoU",
    "share_iou50": "IoU≥0.5",
    "precision": "prec.",
    "recall": "recall",
    "class_accuracy": "class ok",
}
_WORST_RECORDINGS = 8


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def figure_tables(figures: dict[str, Any]) -> list[Table]:
    columns = _COLUMNS | {
        key: f"IoU≥0.{key[9:]}" for key in figures if key.startswith("share_iou") and key not in _COLUMNS
    }
    rows = [
        *((name, row) for name, row in figures["classes"].items() if row["objects"] or row["precision"] is not None),
        ("all", figures),
    ]
    title = (
        f"{figures['images']:,} images of {figures['recordings']:,} recordings, "
        f"at a threshold of {figures['threshold']:.2f}"
    )
    tables: list[Table] = [
        (
            title,
            ["class", *columns.values()],
            [[name, *(_cell(row[key]) for key in columns)] for name, row in rows],
        )
    ]
    if intervals := figures["intervals"]:
        lines = [[_COLUMNS[key], *map(_cell, (figures[key], *bounds))] for key, bounds in intervals.items()]
        tables.append(("95% intervals, by recording", ["figure", "value", "from", "to"], lines))
    lines = [
        [name.replace("_", " "), _cell(error["count"]), _cell(float(error["ap50_cost"]))]
        for name, error in figures["errors"].items()
    ]
    tables.append(("Errors", ["type", "count", "AP50 cost"], lines))
    for name, groups in figures["recall_by"].items():
        entries = list(groups.items())
        if name == "recording":
            name, entries = (
                "recording, worst first",
                sorted(entries, key=lambda entry: entry[1]["recall"])[:_WORST_RECORDINGS],
            )
        tables.append(
            (
                f"Recall by {name}",
                ["", "objects", "recall"],
                [[key, _cell(g["objects"]), _cell(g["recall"])] for key, g in entries],
            )
        )
    if video := figures["video"]:
        tables.append(
            (
                "On video",
                ["", ""],
                [[key.replace("_s_", " seconds ").replace("_", " "), _cell(value)] for key, value in video.items()],
            )
        )
    if comparison := figures.get("comparison"):
        bounds = " to ".join(f"{bound:+.3f}" for bound in comparison["interval"] or ()) or "-"
        lines = [
            ["AP50", f"{_cell(comparison['ap50'])} against {_cell(comparison['other_ap50'])}"],
            ["change", f"{comparison['change']:+.3f}"],
            ["95% interval", bounds],
            ["objects fixed / broken", f"{comparison['objects_fixed']} / {comparison['objects_broken']}"],
            ["verdict", comparison["verdict"]],
        ]
        tables.append((f"Against {comparison['other']}", ["", ""], lines))
    if figures["left_out"]:
        tables.append(
            (
                "Left out",
                ["reason", "count"],
                [[reason, str(count)] for reason, count in figures["left_out"].items()],
            )
        )
    return tables

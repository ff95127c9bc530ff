"""The saved views that Skyloop keeps in its dataset."""

import fiftyone as fo
from fiftyone import ViewField as F

from train.evaluation.matching import ERRORS

_MARK = "Kept up to date by Skyloop."
_TINY_PX = 16


def _wanted(dataset: fo.Dataset, run_count: int) -> dict[str, fo.DatasetView]:
    kept = dataset.match(F("status") == "kept")
    views = {}
    if run_count:
        worst = kept.exists("predictions").sort_by([("badness", -1), ("skyloop_id", 1)], create_index=False)
        views["Worst first"] = worst
        views |= {f"Error: {error.key.replace('_', ' ')}": worst.match({"errors": error.key}) for error in ERRORS}
        views["Objects not found"] = worst.filter_labels("truth", F("eval") == "fn").to_patches(
            "truth", other_fields=True
        )
        views["Wrong predictions"] = worst.filter_labels("predictions", F("eval") == "fp").to_patches(
            "predictions", other_fields=True
        )
    if run_count > 1:
        views |= {
            f"{change.title()} by this run": worst.filter_labels("truth", F("change") == change)
            for change in ("fixed", "broken")
        }
    return views | {
        "All frames": kept,
        "Tiny objects": kept.filter_labels("truth", F("size_px") < _TINY_PX),
        "Suspect labels": kept.exists("suspicion").sort_by("suspicion", reverse=True, create_index=False),
        "Disagreements": kept.exists("disputed"),
        "Duplicates": dataset.exists("copy_group").sort_by("copy_group", create_index=False),
        "Excluded": dataset.match(F("status") == "excluded"),
    }


def save_views(dataset: fo.Dataset, run_count: int) -> str:
    """Add and remove our views, never a user's. Returns the slug of the one to open on."""
    if dataset.info.get("skyloop_views") != run_count:
        wanted = _wanted(dataset, run_count)
        for name in dataset.list_saved_views():
            if name not in wanted and dataset.get_saved_view_info(name)["description"] == _MARK:
                dataset.delete_saved_view(name)
        for name, view in wanted.items():
            if not dataset.has_saved_view(name):
                dataset.save_view(name, view, description=_MARK)
        dataset.info["skyloop_views"] = run_count
        dataset.save()
    return "worst-first" if run_count else "all-frames"

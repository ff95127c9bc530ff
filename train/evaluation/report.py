"""One self-contained HTML page: figures, curves, the confusion matrix and the worst cases."""

import base64
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np

from datatools import geometry
from datatools.boxes import Array
from datatools.drawing import PALETTE_BGR, TRUTH_BGR, draw_boxes
from datatools.files import write_atomically
from datatools.images import BadImage, encode_image, read_image
from train.evaluation.matching import ERRORS, Outcome
from train.evaluation.precision import RECALL_POINTS
from train.evaluation.scores import Evaluation
from train.evaluation.tables import figure_tables

_CASES = 12
_CASES_PER_RECORDING = 2
_CROP_PX = 192
_CURVES = 12
_STYLE = """
body { font: 15px system-ui, sans-serif; margin: 2em auto; max-width: 78em; padding: 0 1em; color: #1c2430 }
.row { display: flex; flex-wrap: wrap; gap: 0 3em; align-items: start } h2 { font-size: 1.05em; margin-top: 1.6em }
table { border-collapse: collapse } td, th { padding: .25em .7em; text-align: right; border-bottom: 1px solid #dde }
td:first-child, th:first-child { text-align: left } svg text { font-size: 12px; fill: #445 }
figure { display: inline-block; margin: 0 .5em .6em 0; width: 192px; vertical-align: top }
figcaption { font-size: 11px; overflow-wrap: anywhere }
"""


def _section(title: str, body: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{body}</section>"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]], shade: Array | None = None) -> str:
    def cell(row: int, column: int) -> str:
        style = (
            f' style="background:rgba(40,110,220,{shade[row, column - 1] * 0.6:.2f})"'
            if shade is not None and column
            else ""
        )
        return f"<td{style}>{escape(str(rows[row][column]))}</td>"

    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(
        f"<tr>{''.join(cell(row, column) for column in range(len(header)))}</tr>" for row in range(len(rows))
    )
    return f"<table><tr>{head}</tr>{body}</table>"


def line_chart(lines: Sequence[tuple[str, Array, Array]], x_title: str, y_title: str) -> str:
    """An SVG of named curves, with both axes from 0 to 1."""
    parts = ['<svg width="500" height="330" role="img">']
    for tick in np.linspace(0, 1, 6):
        x, y = 45 + 300 * tick, 290 - 280 * tick
        parts.append(f'<path d="M{x:.0f} 10V290M45 {y:.0f}H345" stroke="#e2e5ee"/>')
        parts.append(f'<text x="{x - 8:.0f}" y="305">{tick:.1f}</text><text x="22" y="{y + 4:.0f}">{tick:.1f}</text>')
    parts.append(
        f'<text x="175" y="324">{x_title}</text><text transform="translate(12 180) rotate(-90)">{y_title}</text>'
    )
    for index, (name, xs, ys) in enumerate(lines):
        colour = "rgb({2},{1},{0})".format(*(int(0.85 * value) for value in PALETTE_BGR[index % len(PALETTE_BGR)]))
        points = " ".join(f"{45 + 300 * x:.1f},{290 - 280 * y:.1f}" for x, y in zip(xs, ys, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<text x="355" y="{22 + 17 * index}" style="fill:{colour}">{escape(name)}</text>')
    return "".join(parts) + "</svg>"


def _charts(evaluation: Evaluation) -> Iterator[str]:
    pairing, classes = evaluation.pairing, evaluation.pairing.classes
    objects = np.bincount(pairing.truth.boxes.objects.class_id, minlength=len(classes))
    shown = sorted(index for index in np.argsort(-objects, kind="stable")[:_CURVES] if objects[index])
    lines = [(classes[index], RECALL_POINTS, evaluation.curves.precision[0, :, index, 0, -1]) for index in shown]
    yield _section("Precision against recall, at IoU 0.5", line_chart(lines, "recall", "precision"))

    thresholds, outcome = np.linspace(0, 0.99, 100), evaluation.matches.outcome
    hits, answers = (
        part.sum() - np.searchsorted(np.sort(pairing.found.boxes.scores[part]), thresholds)
        for part in (outcome == Outcome.CORRECT, outcome != Outcome.IGNORED)
    )
    total, any_left = max(objects.sum(), 1), answers > 0
    lines = [
        ("precision", thresholds[any_left], hits[any_left] / answers[any_left]),
        ("recall", thresholds, hits / total),
        ("F1", thresholds, 2 * hits / (answers + total)),
    ]
    yield _section("By threshold", line_chart(lines, "threshold", ""))

    keep = [*shown, len(classes)]
    matrix, names = (
        evaluation.confusion()[np.ix_(keep, keep)],
        [*(classes[index] for index in shown), "nothing"],
    )
    rows = [[name, *row] for name, row in zip(names, matrix.tolist(), strict=True)]
    yield _section(
        "Confusion: truth by row",
        _table(["", *names], rows, matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)),
    )


def _worst_cases(evaluation: Evaluation, error: Outcome) -> Iterator[str]:
    pairing, confident = evaluation.pairing, evaluation.verdicts.confident
    if error == Outcome.MISSED:
        cases = pairing.truth[evaluation.verdicts.outcome == error]
        order = np.argsort(-cases.boxes.wh.prod(axis=1))
    else:
        cases = pairing.found[confident & (evaluation.matches.outcome == error)]
        order = np.argsort(-cases.boxes.scores)
    shown = np.zeros(len(pairing.images), int)
    limit = max(_CASES_PER_RECORDING, _CASES // (pairing.recording.max(initial=0) + 1))
    for row in order:
        image = cases.image[row]
        sample, unit = pairing.images[image], pairing.recording[image]
        if shown.sum() == _CASES:
            return
        if sample.path is None or shown[unit] == limit:
            continue
        try:
            pixels = read_image(sample.path)
        except BadImage:
            continue
        shown[unit] += 1
        view = geometry.crop(
            pixels.shape[1::-1],
            tuple(cases.boxes.centre_xy[row]),
            max(3 * cases.boxes.wh[row].max(), 64),
            _CROP_PX,
        )
        truth = pairing.truth.boxes[pairing.truth.image == image]
        crop = draw_boxes(view.render(pixels), view.visible(truth), None, TRUTH_BGR)
        crop = draw_boxes(
            crop,
            view.visible(pairing.found.boxes[confident & (pairing.found.image == image)]),
            pairing.classes,
        )
        caption = (
            f"{sample.name}; truth: {', '.join(sorted({pairing.classes[i] for i in truth.class_id})) or 'nothing'}"
        )
        data = base64.b64encode(encode_image(crop, quality=85)).decode()
        yield (
            f'<figure><img alt="" src="data:image/jpeg;base64,{data}"><figcaption>{escape(caption)}</figcaption>'
            "</figure>"
        )


def write_report(evaluation: Evaluation, path: Path, title: str) -> None:
    tables = [_section(name, _table(header, rows)) for name, header, rows in figure_tables(evaluation.figures)]
    cases = [
        _section(f"Worst cases: {error.key.replace('_', ' ')} (truth is green)", crops)
        for error in ERRORS
        if (crops := "".join(_worst_cases(evaluation, error)))
    ]
    if not any(sample.path for sample in evaluation.pairing.images):
        cases = ["<p>Name the images' folder with --images to see the worst cases.</p>"]
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
        f"<h1>{escape(title)}</h1>{tables[0]}<div "
        f'class="row">{"".join(_charts(evaluation))}{"".join(tables[1:])}</div>{"".join(cases)}</html>'
    )
    write_atomically(path, page)

"""Commands that predict and score."""

from pathlib import Path
from typing import Annotated, Any

import typer

from datatools.errors import InputError
from pipelines.cli.common import (
    Json,
    Ray,
    RunName,
    argument,
    exit_on,
    hint,
    open_project,
    option,
    print_json,
    print_table,
    say,
)

commands = typer.Typer()


def print_figures(figures: dict[str, Any], brief: bool = False) -> None:
    from train.evaluation.tables import figure_tables

    for title, header, rows in figure_tables(figures)[: 1 if brief else None]:
        print_table(header, rows, title)


@commands.command()
def predict(
    run: Annotated[str, argument("A run's name or folder, or an .onnx file.")],
    paths: Annotated[list[Path], argument("Images, videos, and folders of them.")],
    out: Annotated[Path, option("A .json (COCO), .csv or .mp4 file.")],
    every: Annotated[int, option("Only every Nth frame of a video.")] = 1,
    threshold: Annotated[float | None, option("For CSV and video; by default the run's own.")] = None,
    vote: Annotated[bool, option("On video, judge each object by its track so far.")] = True,
    gallery: Annotated[bool, option("Name what is found after the project's gallery.", "--gallery")] = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Find objects in images and videos.

    Example: skyloop predict first flight.mp4 --out boxes.mp4
    """
    from annotate.gallery.gallery import Gallery
    from pipelines.predicting import predict
    from train.runs import ONNX_FILE, open_run

    model = next((path for path in (Path(run), Path(run) / ONNX_FILE) if path.is_file()), None)
    report = predict(
        model or open_run(open_project(), run).folder / ONNX_FILE,
        paths,
        out,
        every=every,
        threshold=threshold,
        vote=vote,
        gallery=Gallery(open_project()) if gallery else None,
    )
    print_json(vars(report)) if as_json else print(
        f"Found {report.boxes:,} objects in {report.images:,} images. Wrote {out}."
    )
    exit_on(report.failures)
    if out.suffix.lower() == ".json":
        say(f"Next: skyloop eval --truth LABELS --predictions {out}")


@commands.command("eval")
def evaluate(
    run: RunName = None,
    split: Annotated[str, option("train, val, test or all.")] = "test",
    against: Annotated[str | None, option("Another run, or prediction file, to compare with.")] = None,
    truth: Annotated[Path | None, option("Score files instead: the labels, in any known format.")] = None,
    predictions: Annotated[Path | None, option("A COCO results list, or a dataset with scores.")] = None,
    images: Annotated[Path | None, option("With files: their images, for clutter and the report's crops.")] = None,
    independent: Annotated[bool, option("With files: no two images share a recording.", "--independent")] = False,
    machine_truth: Annotated[
        bool, option("With files: accept truth whose boxes have scores.", "--machine-truth")
    ] = False,
    threshold: Annotated[
        float | None, option("The score that counts as an answer; by default the run's own, or 0.25.")
    ] = None,
    iou: Annotated[float, option("Also give the share of objects at this IoU.")] = 0.5,
    allow_seen: Annotated[bool, option("Also score frames that the run was trained on.", "--allow-seen")] = False,
    report: Annotated[Path | None, option("Write a self-contained HTML report.")] = None,
    as_json: Json = False,
) -> None:
    """Score a run on the test split, or any predictions against any labels.

    Example: skyloop eval second --against first --report report.html
    """
    if truth or predictions:
        from train.evaluation.of_files import evaluate_files

        if not truth or not predictions or run:
            raise InputError(
                "eval",
                "it takes a run, or else both --truth and --predictions",
                "Give one form or the other.",
            )
        result = evaluate_files(
            truth,
            predictions,
            against=against,
            threshold=threshold,
            iou_share=iou,
            images=images,
            look_at_images=bool(report),
            independent=independent,
            allow_machine_truth=machine_truth,
        )
    else:
        from train.evaluation.of_runs import evaluate_run

        result = evaluate_run(
            open_project(),
            run,
            split,
            against=against,
            threshold=threshold,
            iou_share=iou,
            allow_seen=allow_seen,
        )
    print_json(result.figures) if as_json else print_figures(result.figures)
    if report:
        from train.evaluation.report import write_report

        write_report(
            result,
            report,
            f"{result.figures['run']} on {split}" if "run" in result.figures else f"{predictions and predictions.name}",
        )
        say(f"Wrote {report}.")
    if "run" in result.figures:
        hint(
            f"browse {result.figures['run']}"
            + (f" --split {split}" if split != "test" else "")
            + " --allow-seen" * allow_seen
        )

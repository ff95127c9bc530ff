"""Commands that train."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipelines.cli.common import (
    Json,
    argument,
    command_line,
    exit_on,
    hint,
    invocation,
    open_project,
    option,
    parse_pairs,
    print_json,
    print_records,
)
from pipelines.cli.labelling import print_pull, print_push
from pipelines.cli.scoring import print_figures

if TYPE_CHECKING:
    from pipelines.rounds import Round

commands = typer.Typer()

Minutes = Annotated[float | None, option("The budget in wall time, loading included; by default 5.")]
Epochs = Annotated[float | None, option("A budget in passes over the data instead, which repeats exactly.")]
Name = Annotated[str | None, option("The run's name. An unfinished run of this name is resumed.")]
Seed = Annotated[int, option("For the weights and the order of the data.")]


def _model_options(texts: list[str] | None) -> dict[str, Any]:
    options: dict[str, Any] = parse_pairs("--set", texts)
    for key, text in options.items():
        with suppress(ValueError):
            options[key] = json.loads(text)
    return options


def _print_round(result: "Round", as_json: bool) -> None:
    run, comparison = result.run, result.comparison
    if as_json:
        labels = {key: value and vars(value) for key, value in (("pulled", result.pulled), ("pushed", result.pushed))}
        print_json(
            {
                "run": run.name,
                "folder": run.folder,
                "promoted": result.promoted,
                **run.record,
                "comparison": comparison,
                **labels,
            }
        )
    else:
        if result.pulled:
            print_pull(result.pulled)
        score = run.record["validation_ap50"]
        print(
            f"{run.name}: {run.record['steps']} steps in {run.record['seconds']:.0f} s"
            + ("" if score is None else f"; validation AP50 {score:.3f}")
        )
        if comparison:
            print(
                f"Against {comparison['other']}: {comparison['change']:+.3f} AP50 on the validation "
                f"recordings ({comparison['verdict']})."
            )
        print(f"{run.name} is {'the' if result.promoted else 'not the'} best run. Its model is in {run.folder}.")
        if result.pushed:
            print_push(result.pushed)
    hint(f"eval {run.name}")


@commands.command()
def train(
    model: Annotated[str, option("detector, anchors or corners.")] = "detector",
    minutes: Minutes = None,
    epochs: Epochs = None,
    name: Name = None,
    parent: Annotated[str | None, option("Go on from this run's weights.")] = None,
    export: Annotated[Path | None, option("Train from this LMDB, HDF5 or grid export.", "--from")] = None,
    options: Annotated[
        list[str] | None, option("A model's own setting, as preset=published. Repeatable.", "--set")
    ] = None,
    device: Annotated[str, option("auto, cpu, cuda or mps.")] = "auto",
    precision: Annotated[str, option("auto, float32 or bfloat16.")] = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a model, and write runs/NAME with model.onnx in it.

    Example: skyloop train --minutes 5 --name first
    """
    started = time.monotonic()
    from pipelines.rounds import train_round
    from train.settings import TrainSettings

    settings = TrainSettings(
        model,
        minutes,
        epochs,
        seed,
        parent,
        str(export) if export else None,
        device,
        precision,
        _model_options(options),
    )
    from train.training import as_team

    with as_team() as leads:
        if leads:
            _print_round(train_round(open_project(), settings, name, started=started), as_json)


@commands.command()
def retrain(
    minutes: Minutes = None,
    epochs: Epochs = None,
    name: Name = None,
    queue: Annotated[int, option("How many frames to queue for labelling.", "--next")] = 50,
    force: Annotated[bool, option("Train even if no label has changed.", "--force")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Pull labels, train on from the best run, compare, and queue the next frames to label."""
    from pipelines.rounds import retrain
    from train.settings import TrainSettings

    _print_round(
        retrain(
            open_project(),
            TrainSettings(minutes=minutes, epochs=epochs, seed=seed),
            name,
            queue=queue,
            force=force,
        ),
        as_json,
    )


@commands.command()
def history(as_json: Json = False) -> None:
    """Show labels against score, round by round."""
    from pipelines.rounds import history

    print_records(history(open_project()), as_json)


@commands.command()
def promote(run: Annotated[str, argument("A run's name.")]) -> None:
    """Make a run the best one, whatever its score."""
    from train.runs import BEST_RUN, open_run

    project = open_project()
    project.remember(BEST_RUN, open_run(project, run).name)
    print(f"{run} is the best run.")


@commands.command("corner-table")
def corner_table(
    export: Annotated[Path, argument("An LMDB or HDF5 export, best of close-ups: --fit crop --gray.")],
    minutes: Annotated[float, option("The budget of each of the ten variants.")] = 1,
    run: Annotated[str | None, option("Only score this run on the export.")] = None,
    split: Annotated[str, option("The split to score.")] = "test",
    as_json: Json = False,
) -> None:
    """Train and score the corner-grid network's dropout, depth and hidden-layer variants."""
    from pipelines.corner_table import corner_table, score_average_box, score_one_box
    from train.runs import open_run

    project = open_project()
    print_records(
        [score_average_box(export, split), score_one_box(open_run(project, run), export, split)]
        if run
        else list(corner_table(project, export, minutes, split)),
        as_json,
    )


@commands.command()
def demo(
    footage: Annotated[Path | None, argument("Your labelled footage; by default, synthetic clips.")] = None,
    out: Annotated[Path, option("Where to make the project.")] = Path("skyloop-demo"),
    minutes: Annotated[float | None, option("The training budget; by default 1, or 3 on your footage.")] = None,
) -> None:
    """Run the whole loop: add, export, train and eval."""
    from pipelines.demo.tour import demo

    folder = invocation.folder or out
    result = demo(folder, footage, minutes=minutes)
    print_figures(result.evaluation.figures, brief=True)
    if result.synthetic:
        print("\nThe clips are synthetic, so these scores say nothing about real footage.")
    print(f"\nProject:     {folder}\nDetections:  {folder / result.picture.name}")
    print(f"Draw boxes in Label Studio:  {command_line('label', folder)}")
    print(f"See failures in FiftyOne:    {command_line('browse ' + result.evaluation.figures['run'], folder)}")
    exit_on(result.failures)

"""Commands that let a machine draw the boxes."""

from pathlib import Path
from typing import Annotated

import typer

from pipelines.cli.common import (
    Json,
    argument,
    exit_on,
    hint,
    open_project,
    option,
    parse_pairs,
    print_counts,
    print_json,
    say,
)
from pipelines.cli.labelling import print_push

commands = typer.Typer()
_ASKS_SHOWN = 30


@commands.command()
def track(
    video: Annotated[Path, argument("A video.")],
    keys: Annotated[Path, option("A CSV of keyframes: frame,label,x,y,w,h.")],
    out: Annotated[Path, option("The CSV to write, with a confidence for each box.")],
    as_json: Json = False,
) -> None:
    """Fill every frame of a video from a few keyframes. It needs no project.

    Example: skyloop track flight.mp4 --keys keys.csv --out all.csv
    """
    from pipelines.prelabel.track_file import track

    report = track(video, keys, out)
    print_json(vars(report)) if as_json else print(
        f"Filled {report.filled:,} of {report.frames:,} frames from {report.keyframes:,} keyframes; "
        f"{report.doubtful:,} are in doubt. Wrote {out}."
    )
    if report.asks:
        say(f"Next: add a keyframe at {', '.join(map(str, report.asks[:_ASKS_SHOWN]))}, and run it again.")


@commands.command()
def prelabel(
    method: Annotated[str, option("track, motion, cam, text, gallery, committee, or a run's name.", "--with")],
    source: Annotated[str | None, option("Only this source.")] = None,
    limit: Annotated[int | None, option("Only so many frames, spread over the recordings.")] = None,
    class_name: Annotated[str | None, option("motion, cam: the class for frames that have none.", "--class")] = None,
    model: Annotated[str | None, option("cam: a timm classifier. text: an OWL-ViT model or folder.")] = None,
    threshold: Annotated[float | None, option("The least score; for cam, the least heat.")] = None,
    prompts: Annotated[
        list[str] | None, option("text: a class and its phrase, as drone='a quadcopter'.", "--prompt")
    ] = None,
    run: Annotated[
        str | None, option("gallery, committee: the run that finds the objects; by default the best.")
    ] = None,
    max_error: Annotated[float, option("committee: the expected share of wrong boxes among those accepted.")] = 0.02,
    push: Annotated[bool, option("committee: send the rest and the audit to Label Studio.")] = True,
    as_json: Json = False,
) -> None:
    """Propose boxes for the frames that have none, for a person to confirm.

    Example: skyloop prelabel --with track
    """
    from pipelines import labelling
    from pipelines.prelabel.options import PrelabelOptions
    from pipelines.prelabel.prelabel import prelabel

    project, phrases = open_project(), parse_pairs("--prompt", prompts, value_needed=False)
    report = prelabel(
        project, method, PrelabelOptions(source, limit, class_name, model, threshold, phrases, run, max_error)
    )
    if as_json:
        print_json({key: value for key, value in vars(report).items() if key != "changed"})
    else:
        print(
            f"Proposed boxes on {report.proposed + report.accepted:,} frames; {report.accepted:,} of them "
            "count for training."
        )
        print_counts("Without a proposal", report.skipped)
    if report.rule:
        say(report.rule)
    exit_on(report.failures)
    if method == "committee" and push:
        for tab, ids in (("unsure", report.asks), ("audit", report.audit)):
            if ids:
                pushed = labelling.push(project, ids=ids, run=run, tab=tab)
                say(pushed.url) if as_json else print_push(pushed)
        hint("label pull")
    elif report.asks:
        hint(f"label push --ids {','.join(map(str, report.asks[:_ASKS_SHOWN]))}")
    else:
        hint("label push")

"""Commands that show frames to people: Label Studio, FiftyOne and the live player."""

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from datatools.errors import InputError, ProjectError, ServiceError
from pipelines.cli.common import (
    Json,
    OpenBrowser,
    Port,
    argument,
    hint,
    invocation,
    open_project,
    option,
    print_counts,
    print_json,
    print_records,
    say,
    show_in_browser,
)

if TYPE_CHECKING:
    from annotate.label_studio.pull import PullReport
    from annotate.label_studio.push import PushReport

commands = typer.Typer()
label_commands = typer.Typer(
    help="Draw boxes in Label Studio. Bare `label` starts it, pushes frames and opens the browser."
)


def print_push(report: "PushReport") -> None:
    print(
        f"Label Studio has {report.created} new tasks; {report.updated} got new boxes, "
        f"and {report.unchanged} were there already."
    )
    print(report.url)


def print_pull(report: "PullReport") -> None:
    print(f"Pulled {report.changed} new or edited annotations; {report.withdrawn} were deleted.")
    if report.tracked:
        print(f"The tracker carried them to {report.tracked} frames, of which {report.accepted} count for training.")
    if report.tasks_deleted:
        print(f"{report.tasks_deleted} tasks were deleted in Label Studio. Their labels are kept here.")
    if report.conflicts:
        print(f"{report.conflicts} frames have two versions that disagree. Both are kept; `skyloop check` lists them.")
    print_counts("Left out or changed", report.skipped)


@label_commands.callback(invoke_without_command=True)
def label(context: typer.Context, port: Port = None, open_browser: OpenBrowser = True, as_json: Json = False) -> None:
    if context.invoked_subcommand:
        return
    from annotate.label_studio.server import start_server
    from pipelines.labelling import push

    project = open_project()
    start_server(project, port)
    report = push(project)
    print_json(vars(report)) if as_json else print_push(report)
    show_in_browser(report.url, open_browser)
    say("Label Studio keeps running until `skyloop label stop`.")
    hint("label pull")


@label_commands.command()
def start(port: Port = None, as_json: Json = False) -> None:
    """Start Label Studio in the background, installing it on first use."""
    from annotate.label_studio.remote import connect
    from annotate.label_studio.server import credentials_file, start_server

    project = open_project()
    address = start_server(project, port)
    with connect(project, address) as remote:
        details = {"url": address.url, "link": remote.link("data"), "project": remote.id}
    if address.login_key:
        details["credentials"] = str(credentials_file(project))
        say(f"The link logs you in. The password and the API key are in {details['credentials']}.")
    print_json(details) if as_json else print(details["link"])
    hint("label push")


@label_commands.command()
def push(
    limit: Annotated[int | None, option("Only so many new frames: those that teach the most.", "--next")] = None,
    everything: Annotated[bool, option("Labelled frames too, for review.", "--all")] = False,
    ids: Annotated[str | None, option("These samples, as 4,8,15, into the tab of frames to fix.")] = None,
    run: Annotated[str | None, option("The run whose predictions are offered; by default the best.")] = None,
    as_json: Json = False,
) -> None:
    """Send the frames without boxes, with predictions to confirm."""
    from pipelines.labelling import push

    if ids is not None and not all(part.strip().isdecimal() for part in ids.split(",")):
        raise InputError("--ids", f"{ids!r} cannot be read", "Write it like 4,8,15.")
    report = push(
        open_project(),
        ids=None if ids is None else [int(part) for part in ids.split(",")],
        everything=everything,
        limit=limit,
        run=run,
    )
    print_json(vars(report)) if as_json else print_push(report)
    hint("label pull")


@label_commands.command()
def pull(
    track: Annotated[bool, option("Track new keyframes to their neighbours.")] = True, as_json: Json = False
) -> None:
    """Fetch the boxes that were drawn, changed or deleted."""
    from pipelines.labelling import pull
    from train.runs import best_run

    project = open_project()
    report = pull(project, track=track)
    print_json(vars(report)) if as_json else print_pull(report)
    hint("retrain" if best_run(project) else "train")


@label_commands.command()
def people(as_json: Json = False) -> None:
    """Show each person's progress, as of the last pull."""
    from annotate.label_studio.pull import progress_by_person

    print_records(progress_by_person(open_project()), as_json)


@label_commands.command()
def stop() -> None:
    """Stop the project's own Label Studio."""
    from annotate.label_studio.server import stop_server

    print("Label Studio has stopped." if stop_server(open_project()) else "Label Studio was not running.")


@commands.command()
def browse(
    run: Annotated[str | None, argument("The run whose failures to show; without one, the dataset.")] = None,
    against: Annotated[str | None, option("Also show what the run fixed or broke against this one.")] = None,
    split: Annotated[str, option("The split to score: train, val, test or all.")] = "test",
    allow_seen: Annotated[bool, option("Also score frames that the run was trained on.", "--allow-seen")] = False,
    port: Port = None,
    open_browser: OpenBrowser = True,
) -> None:
    """Open FiftyOne on the worst frames. It runs until Ctrl-C.

    Example: skyloop browse first
    """
    from pipelines.browsing import browse

    with (
        browse(open_project(), run, against=against, split=split, allow_seen=allow_seen, port=port) as app,
        suppress(KeyboardInterrupt),
    ):
        print(app.url, flush=True)
        say("Select frames and press the pencil to send them to Label Studio. Ctrl-C ends FiftyOne.")
        hint("retrain")
        show_in_browser(app.url, open_browser)
        app.process.wait()
        raise ServiceError("FiftyOne", "it has stopped", "See .skyloop/fiftyone/server.log in the project.")


@commands.command()
def watch(
    source: Annotated[str, argument("A video file, a camera's number, or a stream's URL.")],
    run: Annotated[str | None, option("By default the best run.")] = None,
    port: Port = None,
    open_browser: OpenBrowser = True,
) -> None:
    """Show live boxes in a browser page. It runs until Ctrl-C.

    Example: skyloop watch 0
    """
    from pipelines.watch.server import watch

    try:
        project = open_project()
    except ProjectError:
        if run or invocation.folder:
            raise
        project = None
    with watch(project, source, run, port=port) as url, suppress(KeyboardInterrupt):
        print(url, flush=True)
        say("Space pauses; then pick a class or draw a box to follow. S saves the frame. Ctrl-C ends the player.")
        show_in_browser(url, open_browser)
        while not threading.Event().wait(1):
            pass

"""Commands that make a project and show or tidy what it holds."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pipelines.cli.common import (
    Json,
    argument,
    hint,
    hint_next,
    invocation,
    open_project,
    option,
    print_counts,
    print_json,
    print_json_array,
    print_records,
    print_table,
    say,
)

commands = typer.Typer()
class_commands = typer.Typer(help="Show the classes, or add, rename, merge or drop one.")


@commands.command()
def init(
    folder: Annotated[Path | None, argument("Where to make it; by default here.")] = None,
    classes: Annotated[str, option("Class names in their order, as drone,bird.")] = "",
) -> None:
    """Make a project.

    Example: skyloop init sky --classes drone,bird
    """
    from datatools.store.project import Project

    folder = (invocation.folder or Path()) / (folder or Path())
    project = Project.create(folder, classes.split(","))
    print(f"Project {project.root}, with the classes: {', '.join(project.classes) or 'none yet'}")
    hint("add VIDEO_OR_FOLDER", folder)


@commands.command()
def status(as_json: Json = False) -> None:
    """Show the project's counts and the next step."""
    from pipelines.status import status

    report = status(open_project())
    if as_json:
        print_json(report)
    else:
        print(f"{report['project']}: {report['samples']:,} samples from {report['sources']:,} sources\n")
        print_records([{"split": split, **counts} for split, counts in report["splits"].items()], False)
        for title in ("boxes", "hidden", "skipped"):
            print_counts(title.title(), report[title])
        if report["runs"]:
            print(f"\nRuns: {', '.join(report['runs'])}; the best is {report['best_run']}")
    hint(report["next"])


@commands.command("list")
def list_(
    split: Annotated[str | None, option("Only this split.")] = None,
    source: Annotated[str | None, option("Only this source.")] = None,
    state: Annotated[str, option("kept, duplicate or excluded.", "--status")] = "kept",
    sources: Annotated[bool, option("List the sources instead.", "--sources")] = False,
    skipped: Annotated[bool, option("List what was skipped, and why.", "--skipped")] = False,
    snapshots: Annotated[bool, option("List the snapshots.", "--snapshots")] = False,
    as_json: Json = False,
) -> None:
    """List the samples.

    Example: skyloop list --split test --json
    """
    from datatools.errors import require_choice
    from datatools.samples import SPLITS
    from datatools.store.sources import read_skips
    from pipelines.status import list_samples, list_snapshots, list_sources

    project = open_project()
    require_choice("--split", split or "train", SPLITS)
    require_choice("--status", state, ("kept", "duplicate", "excluded"))
    if skipped:
        print_records(
            [{"source": name, **asdict(skip)} for name, skip in read_skips(project) if source in (None, name)],
            as_json,
        )
    elif sources or snapshots:
        print_records(list_sources(project) if sources else list_snapshots(project), as_json)
    elif as_json:
        print_json_array(list_samples(project, split=split, source=source, state=state))
    else:
        samples = list_samples(project, split=split, source=source, state=state)
        rows = (
            [
                s["id"],
                s["name"],
                s["split"],
                ", ".join(box["label"] for box in s["boxes"]) or s["class"] or s["label_state"],
            ]
            for s in samples
        )
        print_table(["id", "name", "split", "labels"], rows)


@commands.command()
def split(
    by: Annotated[str | None, option("Keep together: recording, scene, or a source tag's key.")] = None,
    repair: Annotated[
        bool, option("Deal leaking recordings again, also where you gave their split.", "--repair")
    ] = False,
    redo: Annotated[bool, option("Deal everything again, except the splits that you gave.", "--redo")] = False,
    move: Annotated[str | None, option("A source to put into the split named by --to.")] = None,
    to: Annotated[str, option("train, val or test.")] = "",
    as_json: Json = False,
) -> None:
    """Assign train, val and test, keeping each recording and its duplicates on one side.

    Example: skyloop split --by site
    """
    from datatools.splits.assign import move_source, split_project
    from datatools.splits.groups import find_leaks
    from datatools.store.sources import find_source

    project = open_project()
    if move:
        move_source(project, find_source(project, move), to)
    counts = split_project(project, by=by, repair=repair, redo=redo)
    print_json(counts) if as_json else print_table(["split", "samples"], counts.items())
    if leaks := find_leaks(project):
        say(
            f"{len(leaks)} groups of recordings lie in more than one split. "
            "Their val and test frames count in no score."
        )
        hint("split --repair")
    else:
        hint_next(project)


@commands.command()
def dedup(
    undo: Annotated[bool, option("Bring the marked samples back.", "--undo")] = False, as_json: Json = False
) -> None:
    """Mark exact, re-encoded, resized and mirrored copies. Nothing is deleted."""
    from datatools.dedup import mark_duplicates, unmark_duplicates

    project = open_project()
    if undo:
        count = unmark_duplicates(project)
        print_json({"restored": count}) if as_json else print(f"Brought back {count} samples.")
    else:
        found = mark_duplicates(project)
        records = [
            {
                "id": d.sample.id,
                "name": d.sample.name,
                "copy_of": d.original.name,
                "kind": d.kind,
                "marked": d.marked,
            }
            for d in found
        ]
        print_records(records if as_json else records[:20], as_json)
        marked = sum(duplicate.marked for duplicate in found)
        say(
            f"Marked {marked} duplicates."
            + (f" {len(found) - marked} more stay, as they have labels of their own." if len(found) > marked else "")
        )
    hint_next(project)


@commands.command()
def exclude(
    ids: Annotated[list[int], argument("Sample ids from `list`.")],
    undo: Annotated[bool, option("Bring them back.", "--undo")] = False,
) -> None:
    """Leave samples out of exports, training and scores. Their labels are kept."""
    from datatools.store.samples import set_status

    before, after = ("excluded", "kept") if undo else ("kept", "excluded")
    print(f"{set_status(open_project(), ids, after, only_if=before)} samples are now {after}.")


@commands.command()
def check(
    run: Annotated[str | None, option("The run to compare labels with; by default the best.")] = None,
    model: Annotated[bool, option("Also compare the labels with a model's predictions.")] = True,
    neighbours: Annotated[
        bool | None, option("Also compare each box with its look-alikes; on once there is a gallery.")
    ] = None,
    top: Annotated[int, option("How many suspect labels to print.")] = 20,
    as_json: Json = False,
) -> None:
    """Check the store and the splits, and rank suspect labels. Fails on damage or a leak."""
    from pipelines.checking import check

    report = check(open_project(), run, use_model=model, neighbours=neighbours)
    conflicts = [
        {"id": c.sample_id, "name": c.name, "counts": c.author, "differs": c.other_author} for c in report.conflicts
    ]
    if as_json:
        leaks, suspects = ([asdict(item) for item in items] for items in (report.leaks, report.suspects))
        print_json(
            {
                "passed": report.passed,
                "damage": report.damage,
                "leaks": leaks,
                "conflicts": conflicts,
                "suspects": suspects,
            }
        )
    else:
        print(
            "The store is whole, and no split leaks."
            if report.passed
            else "\n".join(report.damage) or "The store is whole."
        )
        if report.leaks:
            rows = [
                [
                    ", ".join(leak.names[:6]),
                    ", ".join(f"{n} in {split}" for split, n in leak.samples_by_split.items()),
                ]
                for leak in report.leaks
            ]
            print_table(["recordings", "samples"], rows, "Leaks")
        if conflicts:
            print_table(list(conflicts[0]), [list(conflict.values()) for conflict in conflicts], "Disagreements")
        if report.suspects:
            doubts = [(s.sample_id, s.name, s.kind, float(s.score), s.detail) for s in report.suspects[:top]]
            print_table(["id", "name", "kind", "score", "why"], doubts, f"Suspect labels ({len(report.suspects)})")
    if report.damage:
        say("Restore these files from a backup, or add their footage again.")
    elif report.leaks or report.suspects:
        hint(
            "split --repair"
            if report.leaks
            else "label push --ids " + ",".join(str(s.sample_id) for s in report.suspects[:5])
        )
    raise typer.Exit(0 if report.passed else 1)


@class_commands.callback(invoke_without_command=True)
def show_classes(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        print_records([{"id": index, "name": name} for index, name in enumerate(open_project().classes)], as_json)


def _print_classes() -> None:
    print(f"Classes: {', '.join(open_project().classes)}")


@class_commands.command("add")
def add_class(name: str) -> None:
    """Add a class, or bring a dropped or merged one back."""
    from datatools.store.classes import add_class

    add_class(open_project(), name)
    _print_classes()


@class_commands.command()
def rename(old: str, new: str) -> None:
    """Rename a class, or merge it into NEW if that is a class already."""
    from datatools.store.classes import rename_class

    rename_class(open_project(), old, new)
    _print_classes()


@class_commands.command()
def drop(name: str) -> None:
    """Leave a class's boxes out of everything. They stay in the catalog."""
    from datatools.store.classes import drop_class

    drop_class(open_project(), name)
    _print_classes()

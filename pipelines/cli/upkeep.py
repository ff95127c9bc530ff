"""Commands that look after a project: removing, rolling back, backing up, and rerunning its pipeline."""

from pathlib import Path
from typing import Annotated

import typer

from pipelines.cli.common import Json, argument, command_line, hint, open_project, option, print_json, say

commands = typer.Typer()


@commands.command()
def remove(
    source: Annotated[str, argument("A source's name, from `list --sources`.")],
    undo: Annotated[bool, option("Bring it back.", "--undo")] = False,
) -> None:
    """Take a source's samples out of the project. Their labels are kept, and so are your own files."""
    from datatools.store.removal import remove_source, restore_source
    from datatools.store.sources import find_source

    project = open_project()
    count = (restore_source if undo else remove_source)(project, find_source(project, source))
    print(f"{'Brought back' if undo else 'Removed'} {count:,} samples.")
    hint("status" if undo else "reclaim")


@commands.command()
def snapshot() -> None:
    """Freeze today's labels and splits, and print the snapshot's name."""
    from datatools.store.snapshots import take_snapshot

    print(take_snapshot(open_project()).name)


@commands.command()
def rollback(
    name: Annotated[str, argument("A snapshot's name, from `list --snapshots`.")], as_json: Json = False
) -> None:
    """Put the labels back as they were in a snapshot. The later ones are kept."""
    from datatools.store.rollback import roll_back

    changed, undo = roll_back(open_project(), name)
    print_json({"changed": changed, "undo": undo}) if as_json else print(
        f"Rolled back the labels of {changed:,} samples."
    )
    if changed:
        say(f"To undo this: {command_line(f'rollback {undo}')}")


@commands.command()
def backup(out: Annotated[Path, argument("A new folder.")]) -> None:
    """Copy the project, also while it is in use. The copy opens like the original."""
    from pipelines.backup import back_up

    back_up(open_project(), out)
    print(f"Wrote {out}.")
    hint("check", out)


@commands.command()
def reclaim(as_json: Json = False) -> None:
    """Free the space that nothing needs. No image that ever had a true label is deleted."""
    from datatools.store.removal import reclaim

    freed = reclaim(open_project())
    print_json(freed) if as_json else print(
        f"Deleted {freed['files']:,} files, and freed {freed['bytes'] / 2**20:,.1f} MB."
    )


@commands.command("run")
def run_pipeline(force: Annotated[bool, option("Also run the steps that are up to date.", "--force")] = False) -> None:
    """Run the pipeline in skyloop.toml, skipping the steps that are up to date."""
    from pipelines.cli.main import run
    from pipelines.steps import run_steps

    raise typer.Exit(run_steps(open_project(), run, force=force))

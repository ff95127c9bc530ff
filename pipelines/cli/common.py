"""What all commands share: finding the project, common options, and printing."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from datatools.errors import InputError

if TYPE_CHECKING:
    from datatools.store.project import Project

_ROWS_MEASURED = 10_000


def option(help_text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar)


def argument(help_text: str) -> Any:
    return typer.Argument(help=help_text, show_default=False)


def _join_cluster(context: typer.Context, address: str | None) -> None:
    if address is not None and not context.resilient_parsing:
        from pipelines.ray_cluster import on_ray

        context.with_resource(on_ray(address or None))


def with_ray_address(arguments: list[str]) -> list[str]:
    """The parser knows no optional values, so `--ray` gets an empty one unless an address follows."""
    following = [*arguments[1:], ""]
    return [
        "--ray=" if word == "--ray" and not re.fullmatch(r"auto|local|(ray://)?[\w.:\[\]-]+:\d+", after) else word
        for word, after in zip(arguments, following, strict=False)
    ]


Ray = Annotated[
    str | None,
    typer.Option(metavar="[ADDRESS]", help="Work on a Ray cluster with shared storage.", callback=_join_cluster),
]
Json = Annotated[bool, option("Print the result as JSON.", "--json")]
GivenSplit = Annotated[str | None, option("Put it in train, val or test.")]
Tags = Annotated[list[str] | None, option("Tag the source, as site=harbour. Repeatable.", "--tag")]
RunName = Annotated[str | None, argument("A run's name; by default the best run.")]
Port = Annotated[int | None, option("The port, on 127.0.0.1.")]
OpenBrowser = Annotated[bool, option("Open the browser.", "--open/--no-open")]


@dataclass
class Invocation:
    """What was given before the command's name."""

    folder: Path | None = None


invocation = Invocation()


def open_project() -> "Project":
    from datatools.store.project import Project

    return Project(invocation.folder) if invocation.folder else Project.find()


def say(message: str) -> None:
    print(message, file=sys.stderr)


def command_line(command: str, folder: Path | None = None) -> str:
    folder = folder or invocation.folder
    return f"skyloop {f'-C {shlex.quote(str(folder))} ' if folder else ''}{command}"


def hint(command: str, folder: Path | None = None) -> None:
    say(f"Next: {command_line(command, folder)}")


def hint_next(project: "Project") -> None:
    from pipelines.status import next_step

    hint(next_step(project))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_json_array(items: Iterable[Any]) -> None:
    """One item a line, without holding them all."""
    separator = "["
    for item in items:
        sys.stdout.write(f"{separator}\n{json.dumps(item)}")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def _cell(value: object) -> str:
    text = "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
    # Names come from files, and must not carry terminal commands.
    return text if text.isprintable() else "".join(char if char.isprintable() else "?" for char in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Columns are as wide as the first rows need, so that a long table streams."""
    cells = ([_cell(value) for value in row] for row in rows)
    table = list(islice(cells, _ROWS_MEASURED))
    is_number = [
        all(row[column].lstrip("+-").replace(".", "").isdecimal() or row[column] == "-" for row in table)
        for column in range(len(header))
    ]
    table = [list(header), *table] if any(header) else table
    widths = [max((len(row[column]) for row in table), default=0) for column in range(len(header))]
    if title:
        print(f"\n{title}")
    for row in chain(table, cells):
        print(
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, is_number, strict=True)
            ).rstrip()
        )


def print_records(records: Sequence[Mapping[str, object]], as_json: bool) -> None:
    if as_json:
        print_json(records)
    elif records:
        keys = list(dict.fromkeys(key for record in records for key in record))
        print_table([key.replace("_", " ") for key in keys], [[record.get(key) for key in keys] for record in records])


def print_counts(title: str, counts: Mapping[str, int]) -> None:
    if counts:
        print_table(["", ""], counts.items(), title)


def exit_on(failures: Sequence[str]) -> None:
    """End a batch in which some inputs failed and the others were done."""
    for failure in failures:
        say(f"Error: {failure}")
    if failures:
        raise typer.Exit(1)


def parse_pairs(name: str, texts: Sequence[str] | None, *, value_needed: bool = True) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts or ()]
    for key, _, value in pairs:
        if not key.strip() or (value_needed and not value.strip()):
            raise InputError(name, f"{key + '=' + value!r} is incomplete", "Write it as name=value.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def parse_numbers(name: str, text: str, separator: str, count: int, example: str) -> tuple[Any, ...]:
    try:
        numbers = tuple(float(part) for part in text.lower().split(separator))
    except ValueError:
        numbers = ()
    if len(numbers) != count or not all(abs(number) < 1e9 for number in numbers):
        raise InputError(name, f"{text!r} cannot be read", f"Write it like {example}.")
    return numbers


def show_in_browser(url: str, wanted: bool) -> None:
    """Only on a desktop: elsewhere, Python would start a text browser inside the terminal."""
    import os
    import webbrowser

    if wanted and (sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))):
        webbrowser.open(url)

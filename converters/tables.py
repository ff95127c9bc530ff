"""Delimited text as people save it: any common separator, a title above the header, blank rows."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from datatools.errors import InputError

_SEPARATORS = ",;\t| "
_HEADER_WITHIN_LINES = 30
_FORMULA_STARTS = ("=", "+", "-", "@", "'")

Columns = Mapping[str, Sequence[str]]


def text_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from file
    except UnicodeDecodeError:
        raise InputError(path, "it is not UTF-8 text", "Save it as UTF-8.") from None


def to_number(text: str, where: object, what: str) -> float:
    """A finite number, with a decimal point or a decimal comma."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not abs(value) < 2**53:
        cause = "far too large" if math.isfinite(value) else "not a number"
        raise InputError(where, f"{what} is {text!r}, which is {cause}", "Correct or remove that row.")
    return value


def to_index(text: str, where: object, what: str) -> int:
    """A whole number from 0, such as a frame or a class id."""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(where, f"{what} is {text!r}, which may hold a thousands separator", "Write plain digits.")
    value = to_number(text, where, what)
    if value < 0 or value != int(value):
        raise InputError(where, f"{what} is {text!r}, not a whole number from 0", "Correct or remove that row.")
    return int(value)


def unescape(cell: str) -> str:
    """Remove the apostrophe that `write_table` puts before text that looks like a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


@dataclass(frozen=True, slots=True)
class Row:
    path: object
    line: int
    cells: dict[str, str]

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"

    def text(self, column: str) -> str:
        return unescape(self.cells.get(column, ""))

    def number(self, column: str) -> float:
        return to_number(self.cells.get(column, ""), self, column)

    def index(self, column: str) -> int:
        return to_index(self.cells.get(column, ""), self, column)


def _key(cell: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", cell).casefold()


def _find_header(lines: Sequence[str], required: Columns, optional: Columns) -> tuple[int, str, dict[str, int]] | None:
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            keys = [
                _key(cell) for cell in next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True), [])
            ]
            found = {
                name: keys.index(spelling)
                for name, spellings in {**required, **optional}.items()
                for spelling in reversed(spellings)
                if spelling in keys
            }
            if required.keys() <= found.keys():
                return number, separator, found
    return None


def has_columns(lines: Iterable[str], required: Columns) -> bool:
    return _find_header(list(islice(lines, _HEADER_WITHIN_LINES)), required, {}) is not None


def read_table(path: Path, required: Columns, optional: Columns, lines: Iterable[str] | None = None) -> Iterator[Row]:
    """Stream a table's rows. Columns map our names to their spellings, in lower case without punctuation."""
    lines = iter(text_lines(path) if lines is None else lines)
    head = list(islice(lines, _HEADER_WITHIN_LINES))
    header = _find_header(head, required, optional)
    if header is None:
        raise InputError(path, "it has no header row with the needed columns", f"Add the header {','.join(required)}.")
    start, separator, positions = header
    reader = csv.reader(chain(head[start:], lines), delimiter=separator, skipinitialspace=True)
    try:
        titles = next(reader)
        for cells in reader:
            if cells == titles or not "".join(cells).strip() or (cells[0][:1] == "#" and not any(cells[1:])):
                continue
            row = Row(
                path,
                start + reader.line_num,
                {n: cells[i].strip() for n, i in positions.items() if i < len(cells)},
            )
            if "".join(cells[len(titles) :]).strip():
                fix = f"Quote the values that hold {separator!r}, or save it with another separator."
                raise InputError(row, f"it has {len(cells)} values, but the header has {len(titles)}", fix)
            yield row
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}", str(error), "Correct that row's quotes.") from None


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(
            [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
            for row in rows
        )


def split_numbers(line: str) -> list[str]:
    """The cells of a row without a header. A comma separates only where nothing else does."""
    line = line.partition("#")[0].strip()
    cells = line.replace(", ", " ").replace(";", " ").split()
    return [cell for cell in line.split(",") if cell] if len(cells) == 1 else cells

"""URL lists, as a stream: ImageNet's three forms and CSV with a URL column, plain or gzipped."""

import gzip
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from urllib.parse import quote

from converters.tables import has_columns, read_table
from datatools.errors import InputError
from datatools.files import require_path

_URL = {"url": ("url", "imageurl", "link", "originalurl", "imagelink")}
_OPTIONAL = {"id": ("id", "imageid", "wnid", "synset"), "class": ("class", "label", "category")}
_ROW = re.compile(r"\s*(?:(\S+?)[\s,;]+)??[\"']?([a-zA-Z][\w+.-]*://.*?)[\"']?\s*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_MAX_LINE = 2**16


@dataclass(frozen=True, slots=True)
class Entry:
    """`image_id` is ImageNet's, such as `n01503061_42`. A line without an address has `url` None."""

    line: int
    url: str | None
    image_id: str = ""
    class_name: str = ""


def _lines(path: Path) -> Iterator[str]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding="utf-8-sig", errors="surrogateescape"
        ) as file:
            yield from iter(partial(file.readline, _MAX_LINE), "")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(path, f"it is damaged or cut off ({error})", "Download it again.") from None


def _escaped(url: str) -> str:
    """Bytes that are not UTF-8 are sent as they stand in the list."""
    return _NOT_UTF8.sub(lambda byte: quote(byte[0], errors="surrogateescape"), url)


def read_url_list(path: Path, synsets: Collection[str] = ()) -> Iterator[Entry]:
    """All entries, or only those whose id starts with one of `synsets`."""
    lines = _lines(require_path(path))
    head = list(islice(lines, 200))
    start = "".join(head).lstrip()[:500].lower()
    if start.startswith("<") and ("<html" in start or "<!doctype" in start or "<body" in start or "<head" in start):
        raise InputError(
            path,
            "it is an HTML page, not a URL list",
            "The site probably answered with an error page. Download the list again.",
        )
    if not any("://" in line for line in head):
        raise InputError(
            path,
            f"its first {len(head)} lines hold no URL",
            "Give a UTF-8 file with one http or https address a line.",
        )
    if synsets and not any(re.search(r"n\d{8}", line) for line in head):
        raise InputError(
            path,
            "it names no synsets, so --synset cannot pick from it",
            "Give the whole list a class with --class.",
        )
    if has_columns([line for line in head[:30] if "://" not in line], _URL):
        for row in read_table(path, _URL, _OPTIONAL, chain(head, lines)):
            if not synsets or row.text("id")[:9] in synsets:
                yield Entry(
                    row.line,
                    _escaped(row.text("url")) or None,
                    _escaped(row.text("id")),
                    _escaped(row.text("class")),
                )
        return
    for number, line in enumerate(chain(head, lines), 1):
        if (not synsets or line[:9] in synsets) and line.strip() and line[0] != "#":
            match = _ROW.fullmatch(line)
            yield (Entry(number, _escaped(match[2]), _escaped(match[1] or "")) if match else Entry(number, None))

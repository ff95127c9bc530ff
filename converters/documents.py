"""Loading JSON, XML and YAML within stated limits, and blaming a malformed file rather than the code."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import msgspec

from datatools.errors import InputError

MAX_DOCUMENT_BYTES = 2**30
MAX_XML_BYTES = 2**28
MAX_DEPTH = 64
MAX_YAML_BYTES = 2**20


def _read(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise InputError(
            path,
            f"it has {size >> 20} MB, over the limit of {limit >> 20} MB",
            "Split it into smaller files.",
        )
    return path.read_bytes()


def load_json(path: Path, shape: Any = Any) -> Any:
    """With a `shape`, the content is checked against that type, and what it does not name is never built."""
    try:
        return msgspec.json.decode(_read(path).removeprefix(codecs.BOM_UTF8), type=shape, strict=False)
    except RecursionError:
        raise InputError(
            path, "it is nested too deeply to be a label file", "Check that it is the right file."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            path, f"it cannot be read ({error})", "Correct it there, or export it again as UTF-8 JSON."
        ) from None


def load_xml(path: Path) -> Element:
    """The root element, with tag names in lower case. Entities are refused."""
    from defusedxml import DefusedXmlException, ElementTree

    data = _read(path, MAX_XML_BYTES)
    try:
        root = ElementTree.fromstring(data.lstrip())
    except DefusedXmlException:
        raise InputError(path, "it defines XML entities, which label files never need", "Remove its DOCTYPE.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(path, f"it is not valid XML ({error})", "Correct it there, or export it again.") from None
    level = [root]
    for _ in range(MAX_DEPTH):
        for element in level:
            element.tag = element.tag.rpartition("}")[2].lower()
        if not (level := [child for element in level for child in element]):
            return root
    raise InputError(path, f"it is nested more than {MAX_DEPTH} levels deep", "Check that it is the right file.")


def load_yaml(path: Path) -> Any:
    """Every scalar stays text, so that a class called `no` or `007` keeps its name."""
    import yaml

    try:
        data, depth = _read(path, MAX_YAML_BYTES), 0
        for event in yaml.parse(data, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            # A few lines of aliases can stand for billions of values.
            if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                raise InputError(
                    path, f"it uses aliases, or is nested more than {MAX_DEPTH} deep", "Write the values out."
                )
        return yaml.load(data, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            path, f"it is not valid YAML ({' '.join(str(error).split())[:200]})", "Correct it there."
        ) from None


def opening(path: Path, size: int = 4096) -> bytes:
    """A file's first bytes in lower case, for recognising its format."""
    with path.open("rb") as file:
        return file.read(size).lower()


@contextmanager
def expecting(path: object, what: str) -> Iterator[None]:
    """Turn a missing key or a value of the wrong type into a message about the file."""
    try:
        yield
    except (
        KeyError,
        IndexError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        ZeroDivisionError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(path, f"it is not valid {what} ({cause})", "Correct it, or export it again.") from None

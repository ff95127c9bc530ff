"""Finding ImageNet synsets by id or by name."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from datatools.errors import InputError
from datatools.files import require_path

SYNSET_ID = re.compile(r"n\d{8}")


def _read_names(path: Path | None) -> dict[str, list[str]]:
    """By default the table of all synsets that timm ships, which is read without importing timm."""
    if path is None:
        spec = find_spec("timm")
        path = (
            Path(spec.origin if spec and spec.origin else "timm/").parent
            / "data"
            / "_info"
            / "imagenet_synset_to_lemma.txt"
        )
    rows = re.findall(r"(?m)^(n\d{8})\W+(.+?)\s*$", require_path(path).read_text("utf-8-sig", "replace"))
    return {synset: [name.strip() for name in names.split(",")] for synset, names in rows}


def resolve_synsets(wanted: Mapping[str, str | None], names_file: Path | None = None) -> dict[str, str]:
    """From ids or names, each with a class or None for its own first name, to id and class."""
    if all(SYNSET_ID.fullmatch(key) and name for key, name in wanted.items()):
        return {key: name for key, name in wanted.items() if name}
    table, resolved = _read_names(names_file), {}
    for key, class_name in wanted.items():
        text = key.strip().casefold()
        found = (
            [text]
            if SYNSET_ID.fullmatch(text)
            else [s for s, names in table.items() if text in map(str.casefold, names)]
        )
        if not found:
            raise InputError(
                key,
                "no synset has this name",
                "Give its id, such as n01503061, or a table with --synset-names.",
            )
        if len(found) > 1:
            choices = "; ".join(f"{synset} ({', '.join(table[synset])})" for synset in found)
            raise InputError(key, "several synsets have this name", f"Give one of these ids: {choices}.")
        resolved[found[0]] = class_name or table.get(found[0], found)[0]
    return resolved

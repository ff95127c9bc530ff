"""Class lists: ordered, never sorted, and blind to letter case."""

import re
from collections.abc import Iterable

from datatools.errors import InputError


def plain_number(name: str) -> str:
    """A class number as a spreadsheet may have saved it, `2.0`, as `2`."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", name)


class ClassList:
    """Names in order of arrival. The first spelling of a name wins."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._ids: dict[str, int] = {}
        self._names: list[str] = []
        for name in names:
            self.add(name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._names)

    def find(self, name: str) -> int | None:
        return self._ids.get(name.strip().casefold())

    def add(self, name: str) -> int:
        """The id of `name`, which is appended if it is new."""
        found = self.find(name)
        if found is None:
            if re.search(r"[\x00-\x1f]", name.strip()):
                raise InputError(
                    repr(name), "this class name holds a control character", "Remove it from the label file."
                )
            found = self._ids[name.strip().casefold()] = len(self._names)
            self._names.append(name.strip())
        return found

    def require(self, name: str) -> int:
        found = self.find(name)
        if found is None:
            raise InputError(name, "there is no such class", f"Choose from: {', '.join(self._names)}.")
        return found

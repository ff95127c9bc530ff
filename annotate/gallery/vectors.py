"""A cache of vectors under rising ids, on disk, that finds the nearest among millions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from datatools.boxes import Array

_BITS = 256
_KEY = np.dtype([("id", "<i8"), ("code", "<u8", _BITS // 64)])
_SHORT_LIST = 5000


class VectorStore:
    """Two append-only files. A row counts once it is whole in both, so a kill loses only the last few.

    Beside each vector is a code: on which side of some random planes it lies. Codes differ in proportion to
    the angle between vectors, so they give a short list without reading the vectors.
    """

    def __init__(self, stem: Path, size: int) -> None:
        self._files, self._size = (Path(f"{stem}.keys"), Path(f"{stem}.vectors")), size
        self._planes = np.random.RandomState(0).standard_normal((size, _BITS)).astype(np.float32)
        self._row_bytes = _KEY.itemsize, 2 * size
        self.lock = FileLock(f"{stem}.lock")

    def __len__(self) -> int:
        return min(
            file.stat().st_size // row if file.exists() else 0
            for file, row in zip(self._files, self._row_bytes, strict=True)
        )

    def _keys(self) -> Array:
        return np.memmap(self._files[0], _KEY, "r", shape=len(self)) if len(self) else np.empty(0, _KEY)

    def _rows(self, rows: Array) -> Array:
        if not len(rows):
            return np.empty((0, self._size), np.float32)
        return np.memmap(self._files[1], "<f2", "r", shape=(len(self), self._size))[rows].astype(np.float32)

    def _codes(self, vectors: Array) -> Array:
        return np.packbits(vectors @ self._planes > 0, axis=1).view("<u8")

    @property
    def last_id(self) -> int:
        return int(self._keys()["id"][-1]) if len(self) else 0

    def append(self, ids: Sequence[int], vectors: Array) -> None:
        """Hold `lock` from reading `last_id` to here."""
        keys, count = np.empty(len(ids), _KEY), len(self)
        keys["id"], keys["code"] = ids, self._codes(vectors)
        for path, row, data in zip(self._files, self._row_bytes, (keys, vectors.astype("<f2")), strict=True):
            with path.open("ab") as file:
                file.truncate(count * row)
                file.write(data.tobytes())

    def get(self, ids: Sequence[int]) -> tuple[Array, Array]:
        """Which of `ids` are stored, and the vectors of those."""
        stored = np.array(self._keys()["id"])
        found = np.isin(ids, stored)
        return found, self._rows(np.searchsorted(stored, np.array(ids, int)[found]))

    def near(self, vector: Array) -> tuple[Array, Array]:
        """The ids and vectors of a few thousand rows, among which the nearest ones are."""
        keys, differing = self._keys(), np.zeros(len(self), np.uint16)
        for column, word in enumerate(self._codes(vector[None])[0]):
            differing += np.bitwise_count(keys["code"][: len(differing), column] ^ word)
        rows = np.sort(np.argsort(differing, kind="stable")[:_SHORT_LIST])
        return keys["id"][rows], self._rows(rows)

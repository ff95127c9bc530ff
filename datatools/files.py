"""Writing files and folders so that they appear whole or not at all, and finding input files."""

import hashlib
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from datatools.errors import InputError


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """A failed write, as on a full disk, does not say by itself which file it was."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, whose file takes that one's place once the block has finished."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.urandom(8).hex()}{path.suffix}")
    try:
        with _naming(path):
            yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_atomically(path: Path, data: bytes | str, *, private: bool = False) -> None:
    """Replace `path` in one step. A `private` file is readable by its owner alone."""
    mode = 0o600 if private else 0o666
    with (
        whole_file(path) as partial,
        open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        file.write(data.encode() if isinstance(data, str) else data)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once the block has finished."""
    path = path.resolve()
    partial, old, lock = (path.with_name(f".{path.name}.{ending}") for ending in ("partial", "old", "lock"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock), _naming(path):
        try:
            for leftover in (partial, old):
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir()
            yield partial
            if path.exists():
                path.rename(old)
            partial.rename(path)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    lock.unlink(missing_ok=True)


def content_hash(data: bytes | Path) -> str:
    """128 bits of the SHA-256 of some bytes or of a file, in hex."""
    if isinstance(data, bytes):
        return hashlib.sha256(data).hexdigest()[:32]
    with data.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def natural_key(text: str) -> list[str | int]:
    """Sort key that puts `frame2` before `frame10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def require_path(path: Path) -> Path:
    if not path.exists():
        raise InputError(path, "there is no such file or folder", "Check the path.")
    return path


def walk_files(folder: Path, depth: float = math.inf) -> Iterator[Path]:
    """Every file below `folder` in natural order, outside hidden folders and Skyloop projects."""
    for parent, folders, names in os.walk(folder):
        base = Path(parent)
        folders[:] = sorted(
            (name for name in folders if name[0] != "." and not (base / name / "skyloop.toml").exists()),
            key=natural_key,
        )
        if len(base.parts) - len(folder.parts) >= depth:
            folders.clear()
        yield from (base / name for name in sorted(names, key=natural_key))


def safe_name(text: str) -> str:
    """`text` as one path component that is valid on every system and holds no white space."""
    return re.sub(r"[^\w.+-]+", "_", text).strip(".").encode()[-180:].decode(errors="ignore") or "_"


def cache_folder(name: str) -> Path:
    """Where what all projects share is kept."""
    import platformdirs

    folder = platformdirs.user_cache_path("skyloop")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name

"""`run`: the commands that `skyloop.toml` lists, without those that are up to date."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import chdir
from glob import escape
from pathlib import Path

from datatools.errors import InputError
from datatools.files import content_hash, walk_files
from datatools.progress import log
from datatools.store.project import SETTINGS_FILE, Project
from train.runs import BEST_RUN, list_runs

_READ_FILES_ONLY = ("add", "more", "import", "fetch", "convert", "track")
_USE_NO_RUN = (*_READ_FILES_ONLY, "dedup", "split", "export", "train")
# What people do in Label Studio cannot be seen from here.
_ALWAYS = ("label", "retrain", "status", "check")


def _commands(project: Project) -> list[list[str]]:
    where, table = project.root / SETTINGS_FILE, project.settings.get("pipeline")
    steps = table.get("steps") if isinstance(table, dict) else None
    if not isinstance(steps, list) or not steps or not all(isinstance(step, str) for step in steps):
        raise InputError(
            where, "it lists no steps", 'Add a table [pipeline] with steps = ["add flights", "train", "eval"].'
        )
    try:
        commands = [shlex.split(step.strip().removeprefix("skyloop ")) for step in steps]
    except ValueError as error:
        raise InputError(where, f"a step cannot be read ({error})", "Close its quotes.") from None
    if any(not words or words[0] == "run" or words[0][:1] == "-" for words in commands):
        raise InputError(where, "a step is empty, has no command first, or is `run` itself", "Correct or remove it.")
    return commands


def _files(words: list[str]) -> Iterator[tuple[str, int, int]]:
    """The size and time of each file that the command names, be it input or output, and of a video's labels."""
    for word in words[1:]:
        path = Path(word.partition("=")[2] if word.startswith("-") else word)
        named = (
            walk_files(path)
            if path.name and path.is_dir()
            else path.parent.glob(f"{escape(path.stem)}.*")
            if path.is_file()
            else ()
        )
        yield from sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in named if file.exists())


def _stamp(project: Project, words: list[str]) -> str:
    parts: list[object] = [words, list(_files(words))]
    if words[0] not in _READ_FILES_ONLY:
        queries = (
            "SELECT max(id) FROM revisions",
            "SELECT * FROM classes",
            "SELECT status, split, count(*), total(id) FROM samples GROUP BY 1, 2",
            "SELECT count(*), max(id) FROM gallery",
        )
        parts += [project.db.execute(query).fetchall() for query in queries]
        parts.append({key: value for key, value in project.settings.items() if key != "pipeline"})
    if words[0] not in _USE_NO_RUN:
        parts += [project.recall(BEST_RUN), [run.record["started"] for run in list_runs(project)]]
    elif words[0] == "train":
        parts.append(bool(list_runs(project)))
    return content_hash(repr(parts).encode())


def run_steps(project: Project, run_command: Callable[[list[str]], int], *, force: bool = False) -> int:
    """Paths count from the project's folder. It stops at the first step that fails, and returns its exit status."""
    with chdir(project.root):
        for words in _commands(project):
            key = f"step {shlex.join(words)}"
            if not force and words[0] not in _ALWAYS and project.recall(key) == _stamp(project, words):
                log.info("Up to date: %s", shlex.join(words))
                continue
            log.info("Running: %s", shlex.join(words))
            if status := run_command(["-C", str(project.root), *words]):
                return status
            project.remember(key, _stamp(project, words))
    return 0

"""A run's folder, and which run is the best. Nothing here imports torch."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from converters.documents import load_json
from datatools.errors import InputError, ProjectError
from datatools.files import write_atomically
from datatools.store.project import Project

RUN_VERSION = 1
RUN_FILE = "run.json"
SAMPLES_FILE = "samples.json"
WEIGHTS_FILE = "model.safetensors"
ONNX_FILE = "model.onnx"
BEST_RUN = "best_run"


@dataclass(frozen=True)
class Run:
    """`record` is the content of `run.json`, which `docs/training.md` describes."""

    folder: Path
    record: dict[str, Any]

    @staticmethod
    def load(folder: Path) -> "Run":
        record = load_json(folder / RUN_FILE)
        if record.get("skyloop_run", 0) > RUN_VERSION:
            raise InputError(folder, "a newer Skyloop wrote this run", "Upgrade Skyloop.")
        return Run(folder, record)

    def save(self) -> None:
        write_atomically(
            self.folder / RUN_FILE, json.dumps({"skyloop_run": RUN_VERSION} | self.record, indent=2) + "\n"
        )

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def finished(self) -> bool:
        return "threshold" in self.record

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.record["classes"])

    @property
    def threshold(self) -> float:
        return self.record["threshold"]

    @cached_property
    def _samples(self) -> dict[str, list[int]]:
        return load_json(self.folder / SAMPLES_FILE)

    @property
    def trained_ids(self) -> list[int]:
        """The samples that this run or any of its ancestors trained on."""
        return self._samples["trained"]

    @property
    def validation_ids(self) -> list[int]:
        """The samples that their checkpoints and thresholds were chosen on."""
        return self._samples["validation"]


def run_folder(project: Project, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.+-]{0,79}", name):
        raise InputError(name, "this cannot be a run's name", "Use letters, digits, dots and hyphens.")
    return project.runs_folder / name


def list_runs(project: Project, *, finished: bool = True) -> list[Run]:
    """Oldest first."""
    runs = (Run.load(path.parent) for path in project.runs_folder.glob(f"*/{RUN_FILE}"))
    return sorted((run for run in runs if run.finished == finished), key=lambda run: run.record["started"])


def best_run(project: Project) -> Run | None:
    runs = list_runs(project)
    return next((run for run in runs if run.name == project.recall(BEST_RUN)), runs[-1] if runs else None)


def open_run(project: Project, name: str | None = None) -> Run:
    """A finished run by its name or its folder; by default the best one."""
    if name is None:
        if (run := best_run(project)) is None:
            raise ProjectError(project.root, "nothing has been trained yet", "Run `skyloop train`.")
        return run
    folder = next((path for path in (project.runs_folder / name, Path(name)) if (path / RUN_FILE).is_file()), None)
    if folder is None or folder.resolve().parent != project.runs_folder:
        known = ", ".join(run.name for run in list_runs(project))
        raise InputError(
            name,
            "this project has no such run",
            f"Choose from: {known}." if known else "Run `skyloop train` first.",
        )
    if not (run := Run.load(folder.resolve())).finished:
        raise ProjectError(
            folder, "its training has not finished", f"Resume it with `skyloop train --name {run.name}`."
        )
    return run

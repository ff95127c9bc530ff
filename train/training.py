"""`train`: from a project's labels to a finished run folder."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from converters.export import export
from converters.plan import ExportOptions
from converters.tables import write_table
from datatools.errors import InputError, ProjectError
from datatools.files import write_atomically
from datatools.progress import log
from datatools.store.classes import current_positions
from datatools.store.project import Project
from datatools.store.snapshots import open_snapshot, take_snapshot
from train.data import TrainingData, export_data, project_data
from train.evaluation.scores import DEFAULT_THRESHOLD
from train.loop import CHECKPOINT_FILE, Trainer
from train.models.base import Model, model_class
from train.runs import ONNX_FILE, RUN_FILE, SAMPLES_FILE, WEIGHTS_FILE, Run, list_runs, open_run, run_folder
from train.settings import TrainSettings
from train.team import Team
from train.weights import inherit, load_tensors, save_tensors, write_onnx

CURVES_FILE = "curves.csv"
_OWN_EXPORT = "training-set"


def _choose_name(project: Project, settings: dict, snapshot: str) -> str:
    """An unfinished run with these settings, or a finished one on these very labels, or else a new name."""
    earlier = list_runs(project, finished=False) + [
        run for run in list_runs(project) if run.record["snapshot"] == snapshot
    ]
    same = (run.name for run in earlier if run.record["settings"] == settings)
    return next(same, None) or next(
        name for number in count(1) if not (project.runs_folder / (name := f"run{number}")).exists()
    )


def _load_data(project: Project, settings: TrainSettings, snapshot: str, folder: Path) -> TrainingData:
    if settings.export:
        return export_data(project, Path(settings.export))
    if (export_format := model_class(settings.model).export_format) is None:
        return project_data(project, open_snapshot(project, snapshot))
    manifest = export(
        project,
        export_format,
        folder / _OWN_EXPORT,
        ExportOptions(gray=export_format == "lmdb"),
        snapshot=snapshot,
    )
    for advice in manifest["advice"]:
        if ("corner grid" in advice) == (settings.model == "corners"):
            log.warning("%s Export with those options, and train with --from.", advice)
    return export_data(project, folder / _OWN_EXPORT)


def _build(project: Project, settings: TrainSettings, data: TrainingData, parent: Run | None) -> Model:
    kind = model_class(settings.model)
    torch.manual_seed(settings.seed)
    inherited = {key: value for key, value in parent.record["config"].items() if key in kind.defaults} if parent else {}
    model = kind(kind.configure(data, inherited | dict(settings.options)), len(data.classes), pretrained=parent is None)
    if parent:
        positions = current_positions(project, parent.classes)
        ours = current_positions(project, data.classes)
        inherit(
            model,
            load_tensors(parent.folder / WEIGHTS_FILE)[0][""],
            [ours.index(p) if p >= 0 and p in ours else -1 for p in positions],
        )
    return model


def _fit(project: Project, run: Run, settings: TrainSettings, parent: Run | None, started: float) -> None:
    data = _load_data(project, settings, run.record["snapshot"], run.folder)
    model = _build(project, settings, data, parent)
    trained = sorted({*(sample.id for sample in data.train if sample.id), *(parent.trained_ids if parent else ())})
    validation = sorted({*(sample.id for sample in data.val if sample.id), *(parent.validation_ids if parent else ())})
    write_atomically(run.folder / SAMPLES_FILE, json.dumps({"trained": trained, "validation": validation}))
    run.record.update(
        snapshot=data.snapshot,
        classes=data.classes,
        config=model.config,
        train_images=len(data.train),
        validation_images=len(data.val),
    )
    run.save()

    Team().from_leader((model, data, settings, run.folder))
    trainer = Trainer(model, data, settings, run.folder, started)
    number_format = "bfloat16" if trainer.bfloat16 else "float32"
    verb = f"Resuming {run.name} at step {trainer.state.step}" if trainer.state.step else f"Training {run.name}"
    log.info(
        "%s on %d images, with %d held out (%s, %s).",
        verb,
        len(data.train),
        len(data.val),
        trainer.device.type,
        number_format,
    )
    state = trainer.run()
    threshold = state.threshold or DEFAULT_THRESHOLD
    save_tensors(run.folder / WEIGHTS_FILE, {"": trainer.averaged.state_dict()})
    write_onnx(trainer.averaged, run.folder / ONNX_FILE, data.classes, threshold)
    write_table(run.folder / CURVES_FILE, ["step", "seconds", "loss", "validation_ap50"], state.curve)
    run.record.update(
        device=trainer.device.type, precision=number_format, steps=state.step, chosen_step=state.best_step
    )
    run.record.update(
        seconds=round(time.monotonic() - trainer.started, 1),
        validation_ap50=state.best_ap50,
        threshold=threshold,
    )
    run.save()
    (run.folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    shutil.rmtree(run.folder / _OWN_EXPORT, ignore_errors=True)


@contextmanager
def as_team() -> Iterator[bool]:
    """Yield whether this process leads. Under `torchrun`, the others first help with whatever the leader trains."""
    team = Team()
    while team.rank and (job := team.from_leader(None)):
        model, data, settings, folder = job
        Trainer(model, data, settings, folder, time.monotonic()).run()
    yield not team.rank
    team.disband()


def train(
    project: Project,
    settings: TrainSettings | None = None,
    name: str | None = None,
    *,
    started: float | None = None,
) -> Run:
    """Train a run, or resume it after a kill. The budget counts from `started`, a `time.monotonic()`."""
    started, settings = started or time.monotonic(), settings or TrainSettings()
    parent = open_run(project, settings.parent) if settings.parent else None
    if parent and parent.record["settings"]["model"] != settings.model:
        raise InputError(
            parent.name,
            f"it is not a {settings.model} run",
            f"Add --model {parent.record['settings']['model']}.",
        )
    settings = replace(
        settings,
        parent=parent.name if parent else None,
        export=settings.export and str(Path(settings.export).resolve()),
    )
    wanted, snapshot = json.loads(json.dumps(asdict(settings))), take_snapshot(project).name
    folder = run_folder(project, name or _choose_name(project, wanted, snapshot))
    if (folder / RUN_FILE).exists() and ((run := Run.load(folder)).finished or (folder / CHECKPOINT_FILE).exists()):
        if (
            run.finished
            and run.record["settings"] == wanted
            and (settings.export or run.record["snapshot"] == snapshot)
        ):
            log.info("%s was already trained with these settings and labels.", run.name)
            return run
        if run.finished or wanted not in (run.record["settings"], asdict(TrainSettings())):
            raise InputError(folder, "a run with other settings or labels has this name", "Choose another --name.")
        settings = TrainSettings(**run.record["settings"])
        parent = open_run(project, settings.parent) if settings.parent else None
    else:
        run = Run(
            folder,
            {
                "started": datetime.now(UTC).isoformat(),
                "settings": wanted,
                "parent": settings.parent,
                "snapshot": snapshot,
            },
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", timeout=0):
            try:
                _fit(project, run, settings, parent, started)
            except BaseException:
                if not run.finished and not (folder / CHECKPOINT_FILE).exists():
                    shutil.rmtree(folder, ignore_errors=True)
                raise
    except Timeout:
        raise ProjectError(
            folder, "another command is training this run", "Wait for it, or choose another --name."
        ) from None
    return run

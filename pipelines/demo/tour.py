"""Taking footage through add, export, train and eval."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from converters.export import export
from converters.plan import ExportOptions
from datatools.boxes import Boxes
from datatools.drawing import TRUTH_BGR, sheet, thumbnail
from datatools.errors import InputError
from datatools.files import require_path, write_atomically
from datatools.images import encode_image, read_image
from datatools.progress import log
from datatools.store.project import SETTINGS_FILE, Project
from pipelines.demo.clips import CLASSES, render_footage
from pipelines.ingest.add import add
from pipelines.ingest.datasets import import_dataset
from pipelines.ingest.options import AddOptions
from pipelines.rounds import train_round
from train.evaluation.of_runs import evaluate_run
from train.evaluation.scores import Evaluation
from train.predictor import confident
from train.settings import TrainSettings

_PICTURES = 12


@dataclass(frozen=True)
class Demo:
    project: Project
    evaluation: Evaluation
    picture: Path
    synthetic: bool
    failures: list[str]


def _draw_detections(evaluation: Evaluation, path: Path) -> None:
    pairing, pictures = evaluation.pairing, []
    for index in np.unique(np.linspace(0, len(pairing.images) - 1, _PICTURES).astype(int)):
        sample, found = pairing.images[index], pairing.found.boxes[pairing.found.image == index]
        assert sample.path
        layers = [
            (sample.boxes or Boxes(), None, TRUTH_BGR),
            (confident(found, evaluation.figures["threshold"]), pairing.classes, None),
        ]
        pictures.append(thumbnail(read_image(sample.path), 480, layers))
    write_atomically(path, encode_image(sheet(pictures, 4), quality=90))


def demo(folder: Path | str, footage: Path | str | None = None, *, minutes: float | None = None) -> Demo:
    """Make a project in `folder` from labelled footage, or from synthetic clips, and train and score a detector."""
    folder, source = Path(folder), require_path(Path(footage)).resolve() if footage else None
    is_new = not (folder / SETTINGS_FILE).exists()
    project = Project.create(folder, () if source or not is_new else CLASSES)
    if is_new:
        project.remember("demo", str(source))
    elif project.recall("demo") != str(source):
        raise InputError(folder, "another project is already here", "Choose a new folder with --out.")
    if source is None:
        log.info("Rendering synthetic clips. They are drawn, not filmed, so the scores say nothing about real footage.")
        render_footage(project.root / "footage")
        add(project, [project.root / "footage" / "test"], AddOptions(split="test"))
    report = add(project, [source or project.root / "footage" / "flights"])
    if source and not project.value("SELECT 1 FROM boxes"):
        try:
            report = import_dataset(project, source)
        except InputError as error:
            if report.failures:
                raise InputError(source, report.failures[0], "") from None
            raise InputError(
                source,
                f"it has no boxes to train on ({error.cause})",
                f"Draw some: skyloop -C {folder} label",
            ) from None
    log.info("Kept %d of %d frames.", report.added, report.seen)
    for name in ("lmdb", "hdf5", "grid"):
        export(project, name, project.root / "exports" / name, ExportOptions(gray=name != "grid", preview=True))
    log.info("Exported LMDB, HDF5 and grid targets to %s.", folder / "exports")
    run = train_round(project, TrainSettings(minutes=minutes or (3 if source else 1))).run
    evaluation = evaluate_run(project, run.name)
    _draw_detections(evaluation, project.root / "detections.jpg")
    return Demo(project, evaluation, project.root / "detections.jpg", source is None, report.failures)

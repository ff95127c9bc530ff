"""The table of formats. A new format is one module and one line here; see `docs/formats.md`."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class Format:
    """A reader module has `claims(reading)` and `read(reading, files)`; a writer has `write(plan, folder)`.

    A `last_resort` is read only where no other format claims anything.
    """

    reader: str | None
    writer: str | None = None
    last_resort: bool = False

    @staticmethod
    def load(name: str | None) -> ModuleType:
        return import_module(f"converters.{name}")


FORMATS = {
    "lmdb": Format("formats.caffe", "targets.lmdb"),
    "hdf5": Format(None, "targets.hdf5"),
    "grid": Format(None, "targets.grid"),
    "coco": Format("formats.coco", "formats.coco"),
    "yolo": Format("formats.yolo", "formats.yolo"),
    "voc": Format("formats.voc", "formats.voc"),
    "label-studio": Format("formats.label_studio", "formats.label_studio"),
    "csv": Format("formats.box_csv", "formats.box_csv"),
    "open-images": Format("formats.open_images"),
    "cvat": Format("formats.cvat"),
    "mot": Format("formats.mot"),
    "frame-csv": Format("formats.video_csv"),
    "folders": Format("formats.class_folders", last_resort=True),
}
TRAINING_SETS = ("lmdb", "hdf5", "grid")
WRITABLE = [name for name, entry in FORMATS.items() if entry.writer]
READABLE = [name for name, entry in FORMATS.items() if entry.reader]

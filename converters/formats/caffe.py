"""Other people's Caffe data: list files of `path class`, and LMDBs of `Datum` or `AnnotatedDatum`."""

import re
from pathlib import Path

from converters.documents import expecting, opening
from converters.reading import Reading
from converters.tables import text_lines
from datatools.errors import InputError
from datatools.files import safe_name
from datatools.images import IMAGE_SUFFIXES, encode_image
from datatools.progress import track
from datatools.samples import Sample, split_named

_LIST_ROW = re.compile(r"\s*(.+?\.\w+)[ \t,;]+(\d+)\s*")
_LIST_FILES = 50
_NAME_FILES = ("labels.txt", "classes.txt", "synset_words.txt", "synsets.txt")


def _is_list(path: Path) -> bool:
    first = opening(path).decode("utf-8-sig", "replace").strip().partition("\n")[0]
    return (row := _LIST_ROW.fullmatch(first)) is not None and Path(row[1]).suffix in IMAGE_SUFFIXES


def claims(reading: Reading) -> list[Path]:
    texts = reading.files(".txt")
    lists = [path for path in texts if _is_list(path)] if len(texts) <= _LIST_FILES else []
    databases = [path for path in reading.files(".mdb") if path.name == "data.mdb"]
    # Beside its source images and their list, an LMDB is only a scaled copy of them.
    return lists if lists and (reading.images or not databases) else databases


def _split(path: Path) -> str | None:
    return next(filter(None, map(split_named, re.split(r"[\W_]", path.stem))), None)


def _read_list(reading: Reading, path: Path, split: str | None) -> list[Sample]:
    names, samples = reading.names_beside(path, *_NAME_FILES), []
    for number, line in enumerate(text_lines(path), 1):
        if row := _LIST_ROW.fullmatch(line):
            samples += reading.sample(
                row[1],
                path,
                None,
                None,
                split=split,
                class_id=reading.numbered_class(int(row[2]), names, path),
            )
        elif line.strip():
            raise InputError(f"{path}, line {number}", "it is not `path class`", "Correct or remove that row.")
    return samples


def _read_lmdb(reading: Reading, path: Path, split: str | None) -> list[Sample]:
    from google.protobuf.message import DecodeError

    from converters.targets.caffe_proto import AnnotatedDatum, Datum, annotated_boxes, datum_pixels
    from converters.targets.reader import open_lmdb

    names, samples = reading.names_beside(path, *_NAME_FILES), list[Sample]()
    handle = open_lmdb(path.parent)
    environment = handle.environment
    with environment.begin() as transaction, expecting(path, "as a Caffe LMDB"):
        for key, value in track(transaction.cursor(), "Reading LMDB", environment.stat()["entries"]):
            try:
                # Field 1 is a number in a Datum, and a message in an AnnotatedDatum.
                annotated = AnnotatedDatum.FromString(value) if value[:1] == b"\x0a" else None
                datum = annotated.datum if annotated else Datum.FromString(value)
            except DecodeError:
                raise ValueError(f"record {key!r} is no Datum") from None
            pixels = datum_pixels(datum)
            height, width = pixels.shape[:2]
            data = datum.data if datum.encoded else encode_image(pixels, lossless=True)
            suffix = ".jpg" if data[:2] == b"\xff\xd8" else ".png"
            file = reading.scratch / safe_name(str(path.parent)[-100:]) / f"{len(samples)}" / f"image{suffix}"
            file.parent.mkdir(parents=True)
            file.write_bytes(data)
            name = Path(safe_name(re.sub(r"^\d{8}_", "", key.decode(errors="replace")))).stem + suffix
            if annotated:
                boxes = annotated_boxes(annotated)
                class_ids = [reading.numbered_class(max(number, 0), names, path) for number in boxes.class_id.tolist()]
                boxes = boxes.replace(xyxy=boxes.xyxy * (width, height, width, height), class_id=class_ids)
                samples.append(Sample(name, width, height, boxes, None, file, split))
            else:
                samples.append(
                    Sample(
                        name,
                        width,
                        height,
                        None,
                        reading.numbered_class(max(datum.label, 0), names, path),
                        file,
                        split,
                    )
                )
    return samples


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        is_database = path.suffix == ".mdb"
        split = _split(path.parent if is_database else path) if len(files) > 1 else None
        samples += (_read_lmdb if is_database else _read_list)(reading, path, split)
    return samples

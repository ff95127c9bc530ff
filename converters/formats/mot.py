"""MOT text: `frame,track,x,y,w,h,confidence,class,visibility`, with frames and classes from 1."""

import configparser
import re
from collections import defaultdict
from pathlib import Path

from converters.box_list import BoxList
from converters.documents import opening
from converters.formats.tracks import find_video, frame_samples
from converters.reading import Reading
from converters.tables import split_numbers, text_lines, to_index, to_number
from datatools.errors import InputError
from datatools.samples import Sample

_ROW = re.compile(rb"(?m)^[\xef\xbb\xbf \t]*\d+[,; \t]+-?\d+([,; \t]+-?[\d.]+){4,8}[ \t,;]*\r?$")
_SEQUENCE_FILES = 200


def _is_mot(path: Path) -> bool:
    row = _ROW.search(opening(path))
    cells = split_numbers(row[0].decode("utf-8-sig", "replace")) if row else []
    # A YOLO polygon has the same shape, but all its coordinates are fractions.
    return len(cells) >= 6 and any(not re.match(r"-?[01]?([.,]|$)", cell) for cell in cells[4:6])


def claims(reading: Reading) -> list[Path]:
    files = reading.files(".txt")
    truth = [path for path in files if path.name.lower() == "gt.txt"]
    return [path for path in truth or (files if len(files) <= _SEQUENCE_FILES else []) if _is_mot(path)]


def _sequence_size(folder: Path) -> tuple[float, float] | None:
    path = folder / "seqinfo.ini"
    if not path.is_file():
        return None
    settings = configparser.ConfigParser(interpolation=None)
    try:
        settings.read_file(text_lines(path))
        return settings.getfloat("Sequence", "imWidth"), settings.getfloat("Sequence", "imHeight")
    except (configparser.Error, ValueError) as error:
        raise InputError(
            path, f"it gives no image size ({error})", "Add imWidth and imHeight under [Sequence]."
        ) from None


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        names = reading.names_beside(path, "labels.txt")
        frames: dict[int, BoxList] = defaultdict(BoxList)
        for number, line in enumerate(text_lines(path), 1):
            if not (cells := split_numbers(line)):
                continue
            where = f"{path}, line {number}"
            if len(cells) < 6 or (frame := to_index(cells[0], where, "the frame")) < 1:
                raise InputError(where, "it is not a MOT row", "Write frame,track,x,y,w,h, with frames from 1.")
            track, x, y, w, h, *rest = (to_number(cell, where, "a value") for cell in cells[1:])
            # Ten columns end in world coordinates; only the nine-column form has a class.
            class_number = max(int(rest[1]), 1) if len(rest) in (2, 3) else 1
            confidence = rest[0] if rest else 1
            class_id = reading.numbered_class(class_number - 1, names, where)
            score = None if confidence in (-1, 0, 1) else confidence
            frames[frame - 1].add((x, y, x + w, y + h), class_id, score, int(track), ignore=confidence == 0)
        sequence = path.parent.parent if path.parent.name in ("gt", "det") else path.parent
        built = {frame: boxes.build() for frame, boxes in frames.items()}
        pattern = f"{sequence.name.replace('%', '%%')}/img1/%06d.jpg"
        video = None if reading.images else find_video(reading, path, sequence.name if len(files) > 1 else "")
        found = frame_samples(reading, path, built, video, _sequence_size(sequence), pattern, first_number=1)
        if strays := [
            s.path
            for s in found
            if s.path and len(files) > 1 and not reading.images_folder and not s.path.is_relative_to(sequence)
        ]:
            raise InputError(
                path,
                f"its frames are missing, and {strays[0]} is another sequence's",
                "Import each sequence by itself.",
            )
        samples += found
    return samples

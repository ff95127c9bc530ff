"""What was kept of each video: a timeline, and a contact sheet."""

from pathlib import Path

import cv2
import numpy as np

from datatools.boxes import Array, Boxes
from datatools.drawing import TRUTH_BGR, put_text, sheet, thumbnail
from datatools.errors import InputError
from datatools.executor import map_items
from datatools.files import write_atomically
from datatools.images import encode_image, read_image
from datatools.samples import Sample
from datatools.store.project import Project
from datatools.store.samples import select_samples
from datatools.store.sources import find_source

_BARS = " ▁▂▃▄▅▆▇█"
_PICTURES = 48
_COLUMNS = 8
_SIDE = 220


def _frames(project: Project, source_id: int) -> tuple[list[int], int]:
    frames = project.column(
        "SELECT frame FROM samples WHERE source_id = ? AND status = 'kept' AND frame IS NOT NULL", source_id
    )
    return frames, project.value("SELECT frame_count FROM sources WHERE id = ?", source_id) or max(
        frames, default=0
    ) + 1


def text_timeline(project: Project, source: str, width: int = 40) -> str:
    """One character per stretch of the video, taller where more was kept."""
    frames, length = _frames(project, find_source(project, source))
    counts = np.histogram(frames, width, (0, length))[0]
    return "".join(_BARS[level] for level in np.ceil(counts * (len(_BARS) - 1) / max(counts.max(), 4)).astype(int))


def write_contact_sheet(project: Project, source: str, out: Path | str) -> None:
    """A tick for every kept frame, above an even choice of them."""
    source_id = find_source(project, source)
    samples = sorted(
        (s for s, _ in select_samples(project, "s.status = 'kept' AND s.source_id = ?", (source_id,))),
        key=lambda s: s.frame or 0,
    )
    if not samples:
        raise InputError(source, "nothing of it was kept", "Add it again with other options.")

    def picture(sample: Sample) -> Array:
        assert sample.path
        image = read_image(sample.path)
        small = thumbnail(image, _SIDE, [(sample.boxes or Boxes(), None, TRUTH_BGR)])
        put_text(
            small,
            sample.name[-28:] if sample.time_s is None else f"#{sample.frame}  {sample.time_s:.1f} s",
            (0, len(small)),
        )
        return small

    chosen = np.unique(np.linspace(0, len(samples) - 1, _PICTURES).round().astype(int))
    pictures = sheet(list(map_items(picture, [samples[index] for index in chosen], 4)), _COLUMNS)
    frames, length = _frames(project, source_id)
    strip = np.full((56, pictures.shape[1], 3), 24, np.uint8)
    for frame in frames:
        x = round((frame + 0.5) / length * strip.shape[1])
        cv2.line(strip, (x, 26), (x, 50), (0, 200, 255))
    put_text(strip, f"{source}: kept {len(samples)}" + (f" of {length} frames" if frames else ""), (2, 20))
    write_atomically(
        Path(out),
        encode_image(np.vstack([strip, pictures]), lossless=Path(out).suffix.lower() == ".png", quality=88),
    )

"""Writing a split's images as files, for the formats that keep them beside their labels."""

import shutil
from collections import deque
from pathlib import Path

import cv2

from converters.plan import Plan, Record, Split, map_groups, render
from datatools.images import encode_image, probe_image


def write_images(plan: Plan, split: Split, folder: Path) -> None:
    """Unchanged images are copied, never linked: some trainers rewrite them in place."""
    if not any(record.sample.path for record in split.records):
        return
    folder.mkdir(parents=True, exist_ok=True)
    options = plan.options

    def write(records: list[Record]) -> list[None]:
        source = records[0].sample.path
        if source is not None:
            may_copy = not options.gray and probe_image(source)[2] == 1
            changed = [record for record in records if not (may_copy and record.is_unchanged)]
            for record in records:
                if may_copy and record.is_unchanged:
                    shutil.copyfile(source, folder / record.name)
            for record, pixels in zip(changed, render(changed, options) if changed else (), strict=True):
                path = folder / record.name
                is_other = path.suffix.lower() in (".png", ".bmp", ".tif", ".tiff", ".webp")
                path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes() if is_other else encode_image(pixels))
        return [None] * len(records)

    deque(map_groups(split, write), maxlen=0)

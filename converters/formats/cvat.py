"""CVAT XML, for images and for video tracks."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from converters.box_list import BoxList, enclosing_xyxy
from converters.documents import expecting, load_xml, opening
from converters.formats.tracks import fill_track, find_video, frame_samples
from converters.reading import Reading
from converters.tables import to_number
from datatools.boxes import Array, rotated_xyxy
from datatools.samples import Sample, Skip, split_named

_FILES_TRIED = 50


def claims(reading: Reading) -> list[Path]:
    files = reading.files(".xml")
    likely = files if len(files) <= _FILES_TRIED else [path for path in files if path.stem.lower() == "annotations"]
    return [path for path in likely if b"<annotations" in opening(path)]


def _xyxy(reading: Reading, shape: Element, path: Path) -> Array | None:
    if shape.tag == "polygon":
        points = [to_number(value, path, "a point") for value in re.split("[;,]", shape.attrib["points"])]
        return np.array(enclosing_xyxy(points[0::2], points[1::2]))
    if shape.tag != "box":
        reading.skips.append(Skip(f"{path.name}: shape {len(reading.skips) + 1}", f"{shape.tag}, which is not a box"))
        return None
    x0, y0, x1, y1 = (to_number(shape.attrib[key], path, key) for key in ("xtl", "ytl", "xbr", "ybr"))
    degrees = to_number(shape.get("rotation", "0"), path, "rotation")
    return (
        rotated_xyxy((x0, y0, x1, y1), degrees, ((x0 + x1) / 2, (y0 + y1) / 2))
        if degrees
        else np.array([x0, y0, x1, y1])
    )


def _read_images(reading: Reading, root: Element, path: Path) -> list[Sample]:
    samples = []
    for image in root.findall("image"):
        boxes, shapes, tag = BoxList(), [shape for shape in image if shape.tag != "tag"], image.find("tag")
        for shape in shapes:
            if (xyxy := _xyxy(reading, shape, path)) is not None:
                boxes.add(xyxy, reading.class_id(shape.attrib["label"]))
        # Something that is marked in another way than by a box is there all the same.
        built = boxes.build() if boxes.rows or not len(image) else None
        class_id = reading.class_id(tag.attrib["label"]) if tag is not None and built is None else None
        size = (float(image.get("width", 0)), float(image.get("height", 0)))
        subset = image.get("subset", "")
        name = f"{subset}/{image.attrib['name']}" if subset and reading.images else image.attrib["name"]
        samples += reading.sample(name, path, size, built, split=split_named(subset), class_id=class_id)
    return samples


def _read_tracks(reading: Reading, root: Element, path: Path) -> list[Sample]:
    tasks: dict[str | None, dict[int, BoxList]] = defaultdict(lambda: defaultdict(BoxList))
    for number, track in enumerate(root.findall("track")):
        shapes = sorted(track, key=lambda shape: int(shape.attrib["frame"]))
        keyframes = [
            (int(shape.attrib["frame"]), xyxy, following is not None and following.get("outside") != "1")
            for shape, following in zip(shapes, [*shapes[1:], None], strict=False)
            if shape.get("outside") != "1" and (xyxy := _xyxy(reading, shape, path)) is not None
        ]
        step = int((root.findtext("meta//frame_filter") or "step=1").partition("=")[2])
        for frame, xyxy in fill_track(keyframes):
            if (frame - keyframes[0][0]) % step == 0:
                tasks[track.get("task_id")][frame].add(xyxy, reading.class_id(track.attrib["label"]), track=number)
    if len(tasks) > 1:
        raise ValueError("it has tracks of several videos; export each task by itself")
    width, height = (float(root.findtext(f"meta//original_size/{tag}") or 0) for tag in ("width", "height"))
    return [
        sample
        for frames in tasks.values()
        for sample in frame_samples(
            reading,
            path,
            {frame: boxes.build() for frame, boxes in frames.items()},
            find_video(reading, path, root.findtext("meta//source") or ""),
            (width, height) if width and height else None,
            "frame_%06d.png",
        )
    ]


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        root = load_xml(path)
        with expecting(path, "CVAT XML"):
            for label in root.findall("meta//labels/label"):
                reading.class_id(label.findtext("name"))
            samples += _read_images(reading, root, path) + _read_tracks(reading, root, path)
    return samples

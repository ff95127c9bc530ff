"""Pascal VOC XML, and ImageNet's box XML, which looks like it."""

from pathlib import Path
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

from converters.box_list import BoxList
from converters.documents import load_xml, opening
from converters.image_files import write_images
from converters.plan import Plan, Record
from converters.reading import Reading
from converters.tables import text_lines, to_number
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.samples import Sample, split_named

# What to take off the minima and the maxima. VOC counts from 1 with both ends included.
_OFFSETS = {"standard": (1, 0), "zero-based": (0, 0), "shifted": (1, 1)}
_FILES_TRIED = 50


def claims(reading: Reading) -> list[Path]:
    files = reading.files(".xml")
    if not any(
        b"<annotation>" in (start := opening(path)) or b"<annotation " in start for path in files[:_FILES_TRIED]
    ):
        return []
    return files


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def parse_annotation(
    root: Element, path: object, pixels: str = "standard"
) -> tuple[tuple[float, float], list[tuple[str, list[float], bool]]]:
    """The size that the boxes belong to, and each object's name, `xyxy` and ignore flag."""
    is_imagenet = (
        "imagenet" in _text(root, "source/database").lower() or "ilsvrc" in _text(root, "source/database").lower()
    )
    low, high = _OFFSETS["zero-based" if is_imagenet else pixels]
    objects = []
    for item in root.findall("object"):
        if (box := item.find("bndbox")) is None:
            raise InputError(path, "an object has no <bndbox>", "Add it, or remove the object.")
        x0, y0, x1, y1 = (to_number(_text(box, tag), path, f"<{tag}>") for tag in ("xmin", "ymin", "xmax", "ymax"))
        x0, x1 = (x0 - low, x1 - high) if x0 <= x1 + low else (x0 - high, x1 - low)
        y0, y1 = (y0 - low, y1 - high) if y0 <= y1 + low else (y0 - high, y1 - low)
        objects.append((_text(item, "name"), [x0, y0, x1, y1], _text(item, "ignore") == "1"))
    width, height = (to_number(_text(root, f"size/{tag}") or "0", path, f"<{tag}>") for tag in ("width", "height"))
    return (width, height), objects


def _image_sets(reading: Reading) -> dict[str, str]:
    lists = [path for path in reading.files(".txt") if path.parent.name == "Main"]
    return {
        line.split()[0]: split
        for path in lists
        if (split := split_named(path.stem))
        for line in text_lines(path)
        if line.strip()
    }


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    splits, samples = _image_sets(reading), []
    for path in files:
        if (root := load_xml(path)).tag != "annotation":
            continue
        size, objects = parse_annotation(root, path, reading.voc_pixels)
        boxes = BoxList()
        for name, xyxy, ignore in objects:
            boxes.add(xyxy, reading.class_id(name), ignore=ignore)
        # Files get renamed in pairs, and <filename> keeps the old name; so the label file's own name comes first.
        name = _text(root, "filename") or path.stem
        if Path(name).stem != path.stem and reading.find_image(path.stem, path):
            name = path.stem
        samples += reading.sample(name, path, size, boxes.build(), split=splits.get(path.stem))
    return samples


def _number(value: float) -> str:
    return f"{value:.4f}".rstrip("0").rstrip(".")


def _document(record: Record, names: list[str], depth: int) -> str:
    boxes, (width, height) = record.boxes or Boxes(), record.view.size_wh
    parts = [
        '<?xml version="1.0" encoding="utf-8"?>\n<annotation>\n  <folder>JPEGImages</folder>\n'
        f"  <filename>{escape(record.name)}</filename>\n"
        f"  <size><width>{width}</width><height>{height}</height><depth>{depth}</depth></size>\n"
        "  <segmented>0</segmented>\n"
    ]
    for class_id, (x0, y0, x1, y1), ignore in zip(
        boxes.class_id.tolist(), boxes.xyxy.tolist(), boxes.ignored.tolist(), strict=True
    ):
        parts.append(
            f"  <object>\n    <name>{names[class_id]}</name>\n    <pose>Unspecified</pose>\n"
            "    <truncated>0</truncated>\n"
            f"    <difficult>{int(ignore)}</difficult>{'<ignore>1</ignore>' * ignore}\n"
            f"    <bndbox><xmin>{_number(x0 + 1)}</xmin><ymin>{_number(y0 + 1)}</ymin>"
            f"<xmax>{_number(x1)}</xmax><ymax>{_number(y1)}</ymax></bndbox>\n  </object>\n"
        )
    return "".join(parts) + "</annotation>\n"


def write(plan: Plan, folder: Path) -> None:
    names = [escape(name) for name in plan.classes]
    for split in plan.splits:
        base = folder / split.name
        write_images(plan, split, base / "JPEGImages")
        annotations, sets = base / "Annotations", base / "ImageSets" / "Main"
        annotations.mkdir()
        sets.mkdir(parents=True)
        stems = [record.name.rpartition(".")[0] for record in split.records]
        for stem, record in zip(stems, split.records, strict=True):
            with open(f"{annotations}/{stem}.xml", "wb", buffering=0) as file:  # noqa: PTH123  (a Path each is a fifth of the time)
                file.write(_document(record, names, 1 if plan.options.gray else 3).encode())
        (sets / f"{split.name}.txt").write_bytes("".join(f"{stem}\n" for stem in stems).encode())

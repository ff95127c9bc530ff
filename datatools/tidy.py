"""Making boxes from outside fit their image, and saying what that changed."""

from dataclasses import replace

from datatools.boxes import Array, Boxes, ordered_corners
from datatools.geometry import stretch
from datatools.images import upright_xyxy
from datatools.samples import Sample, Skip


def tidy_boxes(
    boxes: Boxes, size_wh: tuple[int, int], item: str, skips: list[Skip]
) -> tuple[Boxes | None, Array | slice]:
    """Order the corners, clip, and drop boxes without area. Each fault is appended to `skips`.

    Returns the boxes and which rows they were. Where no box is left of some, the result is None:
    the image shows something, so it must not become a negative example.
    """
    width, height = size_wh
    if all(0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height for x0, y0, x1, y1 in boxes.xyxy.tolist()):
        return boxes, slice(None)
    ordered = ordered_corners(boxes.xyxy)
    inside = ordered.clip(0, size_wh * 2)
    usable = (inside[:, 2] > inside[:, 0]) & (inside[:, 3] > inside[:, 1])
    for reason, faulty in (
        ("box with swapped corners, put in order", (ordered != boxes.xyxy).any(axis=1) & usable),
        ("box crossing the edge, clipped", (abs(inside - ordered) > 0.01).any(axis=1) & usable),
        ("box without area inside the image", ~usable),
    ):
        if faulty.any():
            skips.append(Skip(item, reason, count=int(faulty.sum())))
    return (boxes.replace(xyxy=inside)[usable] if usable.any() else None), usable


def fit_to_image(sample: Sample, upright_wh: tuple[int, int], exif_orientation: int, skips: list[Skip]) -> Sample:
    """Bring a sample's boxes from the size that its label file states to the image as it really is."""
    boxes = sample.boxes
    if boxes and min(sample.size_wh) > 0 and sample.size_wh != upright_wh:
        lies_on_its_side = exif_orientation > 4 and (sample.width > sample.height) != (upright_wh[0] > upright_wh[1])
        labelled_wh = upright_wh[::-1] if lies_on_its_side else upright_wh
        if sample.size_wh != labelled_wh:
            boxes = stretch(sample.size_wh, labelled_wh).to_view(boxes)
            skips.append(Skip(sample.name, "labels made at another size, rescaled", f"{sample.width}x{sample.height}"))
        if lies_on_its_side:
            boxes = boxes.replace(xyxy=ordered_corners(upright_xyxy(boxes.xyxy, exif_orientation, upright_wh)))
    if boxes:
        boxes, _ = tidy_boxes(boxes, upright_wh, sample.name, skips)
    if boxes is sample.boxes and upright_wh == sample.size_wh:
        return sample
    return replace(sample, width=upright_wh[0], height=upright_wh[1], boxes=boxes)

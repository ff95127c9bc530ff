"""Label Studio's regions, which are in percent, to and from boxes. Files and the live server share this."""

from collections.abc import Callable, Sequence
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np

from converters.box_list import BoxList, enclosing_xyxy
from datatools.boxes import Array, Boxes, rotated_xyxy

IGNORE_LABEL = "Ignore this region"
_COLOURS = ("#ff3c28", "#ffc800", "#dc50e6", "#00dcff", "#ff8200", "#3c82ff", "#50d250")


def label_config(classes: Sequence[str]) -> str:
    """The labelling interface: keys 1 to 9 choose a class, and 0 a region to ignore.

    The image leaves room for the toolbar. Otherwise Label Studio starts zoomed in, and hides the edges.
    """
    labels = "".join(
        f'    <Label value={quoteattr(name)} background="{_COLOURS[index % len(_COLOURS)]}"'
        + (f' hotkey="{index + 1}"' if index < 9 else "")
        + "/>\n"
        for index, name in enumerate(classes)
    )
    return (
        '<View>\n  <RectangleLabels name="label" toName="image" strokeWidth="1" opacity="0.1" canRotate="false">\n'
        f'{labels}    <Label value="{IGNORE_LABEL}" background="#909090" hotkey="0"/>\n  </RectangleLabels>\n'
        '  <Image name="image" value="$image" zoom="true" zoomControl="true" crosshair="true" '
        'maxWidth="calc(100% - 50px)" '
        "/>\n</View>\n"
    )


def region_xyxy(value: dict[str, Any], size_wh: tuple[float, float]) -> Array:
    """Pixels around a rectangle or a polygon. A rectangle turns about its stored corner, in pixels, not percent."""
    scale_x, scale_y = size_wh[0] / 100, size_wh[1] / 100
    if "points" in value:
        return np.array(
            enclosing_xyxy([x * scale_x for x, _ in value["points"]], [y * scale_y for _, y in value["points"]])
        )
    x, y = value["x"] * scale_x, value["y"] * scale_y
    xyxy = (x, y, x + value["width"] * scale_x, y + value["height"] * scale_y)
    result = rotated_xyxy(xyxy, value["rotation"], (x, y)) if value.get("rotation") else np.array(xyxy, np.float64)
    if not np.isfinite(result).all():
        raise ValueError("a region has a coordinate that is not a number")
    return result


def _names(region: dict[str, Any]) -> list[str]:
    value = region.get("value") or {}
    return value.get("rectanglelabels") or value.get("polygonlabels") or value.get("labels") or []


def from_results(
    results: list[dict[str, Any]], size_wh: tuple[float, float], class_id: Callable[[str], int]
) -> tuple[Boxes, list[str], int]:
    """The boxes, each one's `origin` in Label Studio's words, and how many regions were no named box."""
    # A <Rectangle> with separate <Labels> gives two entries with one id.
    names = {region["id"]: _names(region) for region in results if _names(region) and "id" in region}
    boxes, origins, other = BoxList(), [], 0
    for region in results:
        kind = region.get("type", "")
        found = _names(region) or names.get(region.get("id"))
        if kind in ("rectanglelabels", "rectangle", "polygonlabels", "polygon") and found:
            ignore = found[0] == IGNORE_LABEL
            boxes.add(region_xyxy(region["value"], size_wh), 0 if ignore else class_id(found[0]), ignore=ignore)
            origins.append(region.get("origin", "manual"))
        elif kind not in ("labels", "choices", "relation", "textarea", "rating", "number"):
            other += 1
    return boxes.build(), origins, other


def to_results(boxes: Boxes, size_wh: tuple[int, int], classes: Sequence[str]) -> list[dict[str, Any]]:
    results = []
    for index, (x, y, width, height) in enumerate((boxes.xywh * 100 / (size_wh * 2)).tolist()):
        name = IGNORE_LABEL if boxes.ignored[index] else classes[boxes.class_id[index]]
        results.append(
            {
                "id": f"box{index}",
                "type": "rectanglelabels",
                "from_name": "label",
                "to_name": "image",
                "original_width": size_wh[0],
                "original_height": size_wh[1],
                "image_rotation": 0,
                "value": {
                    "x": x,
                    "y": y,
                    "width": width,
                    "height": height,
                    "rotation": 0,
                    "rectanglelabels": [name],
                },
            }
            | ({} if boxes.score is None else {"score": float(boxes.score[index])})
        )
    return results

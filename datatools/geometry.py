"""One invertible geometry for stretching, letterboxing, cropping, tiling and mirroring."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from datatools.boxes import Array, Boxes, box_area

PADDING_GREY = 114
# A box that a window cuts down to less than this share is a region to ignore, not an object.
MIN_VISIBLE = 0.4

Size = tuple[int, int]


@dataclass(frozen=True, slots=True)
class View:
    """A window of an image, scaled to `size_wh` and then perhaps flipped.

    The window is in whole pixels, and may reach outside the image, where it is padded.
    """

    window_xyxy: tuple[int, int, int, int]
    size_wh: Size
    flip_x: bool = False
    flip_y: bool = False

    @property
    def scale_xy(self) -> tuple[float, float]:
        x0, y0, x1, y1 = self.window_xyxy
        return self.size_wh[0] / (x1 - x0), self.size_wh[1] / (y1 - y0)

    def mirrored(self, *, x: bool = True, y: bool = False) -> "View":
        return _shared_view(self.window_xyxy, self.size_wh, self.flip_x != x, self.flip_y != y)

    def _flip(self, xyxy: Array) -> Array:
        if not (self.flip_x or self.flip_y):
            return xyxy
        order, sign, shift = _mirror_terms(self.size_wh, self.flip_x, self.flip_y)
        return xyxy.take(order, axis=1) * sign + shift

    def to_view(self, boxes: Boxes) -> Boxes:
        """Boxes of the image, in the view's pixels. Nothing is clipped."""
        scale = self.scale_xy
        return boxes.moved(self._flip((boxes.xyxy - self.window_xyxy[:2] * 2) * (scale * 2)), math.prod(scale))

    def to_image(self, boxes: Boxes) -> Boxes:
        """The inverse of `to_view`."""
        scale = self.scale_xy
        return boxes.moved(self._flip(boxes.xyxy) / (scale * 2) + self.window_xyxy[:2] * 2, 1 / math.prod(scale))

    def visible(self, boxes: Boxes) -> Boxes:
        """`to_view`, clipped. Boxes that are mostly cut off are marked to ignore."""
        moved = self.to_view(boxes)
        width, height = self.size_wh
        if all(x0 >= 0 and y0 >= 0 and x1 <= width and y1 <= height for x0, y0, x1, y1 in moved.xyxy.tolist()):
            return moved
        inside = np.minimum(np.maximum(moved.xyxy, 0), self.size_wh * 2)
        cut_off = box_area(inside) < MIN_VISIBLE * box_area(moved.xyxy)
        return moved.replace(ignore=moved.ignored | cut_off).clipped(*self.size_wh)

    def render(self, image: Array, image_wh: Size | None = None) -> Array:
        """The view's pixels. `image_wh` is the full size, where `image` was decoded smaller."""
        width, height = image_wh or (image.shape[1], image.shape[0])
        x0, y0, x1, y1 = self.window_xyxy
        left, top, right, bottom = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
        shrink_x, shrink_y = image.shape[1] / width, image.shape[0] / height
        part = image[
            round(top * shrink_y) : math.ceil(bottom * shrink_y),
            round(left * shrink_x) : math.ceil(right * shrink_x),
        ]
        (scale_x, scale_y), (out_w, out_h) = self.scale_xy, self.size_wh
        pad_left = min(round((left - x0) * scale_x), out_w - 1)
        pad_top = min(round((top - y0) * scale_y), out_h - 1)
        inner_w = max(out_w - pad_left - round((x1 - right) * scale_x), 1)
        inner_h = max(out_h - pad_top - round((y1 - bottom) * scale_y), 1)
        part = resize(part, (inner_w, inner_h))
        if (inner_w, inner_h) != self.size_wh:
            border = (pad_top, out_h - pad_top - inner_h, pad_left, out_w - pad_left - inner_w)
            part = cv2.copyMakeBorder(part, *border, cv2.BORDER_CONSTANT, value=(PADDING_GREY,) * 3)
        return self.flip_pixels(part)

    def flip_pixels(self, pixels: Array) -> Array:
        """Apply the view's flips alone, to pixels that its unflipped twin rendered."""
        if not (self.flip_x or self.flip_y):
            return pixels
        return cv2.flip(pixels, -1 if self.flip_x and self.flip_y else int(self.flip_x))


# The frames of a large export have a few views between them.
_shared_view = lru_cache(64)(View)


@lru_cache(64)
def _mirror_terms(size_wh: Size, flip_x: bool, flip_y: bool) -> tuple[Array, Array, Array]:
    flips = np.array((flip_x, flip_y) * 2)
    return np.where(flips, (2, 3, 0, 1), (0, 1, 2, 3)), np.where(flips, -1.0, 1.0), np.where(flips, size_wh * 2, 0.0)


def resize(image: Array, size_wh: Size) -> Array:
    """Resize so that every pixel counts: plain bilinear sampling can step over a distant drone."""
    # Halving has a fast path, and a bilinear step of under two still touches every pixel.
    while True:
        height, width = image.shape[:2]
        half_w = (width + 1) // 2 if width > 2 * size_wh[0] else width
        half_h = (height + 1) // 2 if height > 2 * size_wh[1] else height
        if (half_w, half_h) == (width, height):
            break
        image = cv2.resize(image, (half_w, half_h), interpolation=cv2.INTER_LINEAR)
    return image if (width, height) == size_wh else cv2.resize(image, size_wh, interpolation=cv2.INTER_LINEAR)


def stretch(image_wh: Size, size_wh: Size) -> View:
    return _shared_view((0, 0, *image_wh), size_wh)


def letterbox(image_wh: Size, size: int) -> View:
    """The whole image in the middle of a square, with its shape kept."""
    width, height = image_wh
    side = max(image_wh)
    x0, y0 = (width - side) // 2, (height - side) // 2
    return View((x0, y0, x0 + side, y0 + side), (size, size))


def crop(image_wh: Size, centre_xy: tuple[float, float], side: float, size: int) -> View:
    """A square of `side` pixels around a point, pushed inside the image where it fits."""
    side = max(round(side), 1)
    x0, y0 = (
        min(max(round(centre - side / 2), min(0, extent - side)), max(0, extent - side))
        for centre, extent in zip(centre_xy, image_wh, strict=True)
    )
    return View((x0, y0, x0 + side, y0 + side), (size, size))


def tiles(image_wh: Size, size: int, overlap: float) -> list[View]:
    """Squares at full resolution that cover the image and share at least `overlap` of their side."""

    def starts(extent: int) -> list[int]:
        spare = max(extent - size, 0)
        steps = math.ceil(spare / max(int(size * (1 - overlap)), 1))
        return [spare * step // max(steps, 1) for step in range(steps + 1)]

    return [View((x, y, x + size, y + size), (size, size)) for y in starts(image_wh[1]) for x in starts(image_wh[0])]

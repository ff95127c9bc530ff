"""Reading, normalising and encoding still images. Pixels are uint8 BGR, or grey on request."""

import io
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from datatools.boxes import Array
from datatools.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
)
JPEG_QUALITY = 95
PREVIEW_SIDE = 128
MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 256 * 2**20

_DRAFT_SIDE = 90
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SHRINK_FLAGS = {
    1: (cv2.IMREAD_COLOR, cv2.IMREAD_GRAYSCALE),
    2: (cv2.IMREAD_REDUCED_COLOR_2, cv2.IMREAD_REDUCED_GRAYSCALE_2),
    4: (cv2.IMREAD_REDUCED_COLOR_4, cv2.IMREAD_REDUCED_GRAYSCALE_4),
    8: (cv2.IMREAD_REDUCED_COLOR_8, cv2.IMREAD_REDUCED_GRAYSCALE_8),
}


class BadImage(InputError):
    """An image cannot be used. `reason` is the heading that it is counted under."""

    def __init__(self, where: object, reason: str, fix: str = "Replace the file, or leave it out.") -> None:
        super().__init__(where, reason, fix)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Picture:
    """An upright 8-bit JPEG or PNG that every reader shows alike."""

    data: bytes
    extension: str
    width: int
    height: int
    preview_grey: Array
    exif_orientation: int = 1


def _open(source: Path | io.BytesIO, where: object) -> ImageFile.ImageFile:
    too_large = BadImage(where, "too many pixels", f"Scale it to under {MAX_PIXELS // 10**6} megapixels.")
    try:
        image = Image.open(source, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError):
        raise BadImage(where, "not an image") from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise too_large
    return image


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return value if value in range(1, 9) else 1


def probe_image(path: Path) -> tuple[int, int, int]:
    """Upright width, upright height and EXIF orientation, from the header alone."""
    with _open(path, path) as image:
        # Asking a PNG for EXIF that its header does not announce would decode all of it.
        orientation = 1 if image.format == "PNG" and "exif" not in image.info else _orientation(image)
        return (*(image.size[::-1] if orientation > 4 else image.size), orientation)


def _to_8_bit(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, np.float32)
        low, high = float(values.min()), float(values.max())
        # Thermal sensors use a sliver of the 16-bit range, which plain division would flatten.
        if high - low < 2**14 or high > 65535:
            return ((values - low) * (255 / max(high - low, 1e-6))).round().astype(np.uint8)
        return (values / 257).round().clip(0, 255).astype(np.uint8)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode in ("L", "1"):
        return np.asarray(image.convert("L"))
    return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def load_picture(source: Path | bytes, where: object = None) -> Picture:
    """Check a whole image file. Plain JPEGs and PNGs keep their bytes; the rest are made plain."""
    where = where or source
    if isinstance(source, Path) and source.stat().st_size > MAX_IMAGE_BYTES:
        raise BadImage(where, "file too large", f"Keep images under {MAX_IMAGE_BYTES >> 20} MB.")
    data = source.read_bytes() if isinstance(source, Path) else source
    if not data:
        raise BadImage(where, "empty file")
    try:
        with _open(io.BytesIO(data), where) as image:
            (width, height), orientation = image.size, _orientation(image)
            is_jpeg = image.format in ("JPEG", "MPO")
            plain_png = image.format == "PNG" and data[24] == 8 and not image.has_transparency_data
            if orientation == 1 and image.mode in ("RGB", "L") and (is_jpeg or plain_png):
                # A JPEG decodes quickly at a fraction of its size. The box says which part of the last pixel is image.
                _, box = image.draft("L", (min(width, _DRAFT_SIDE), min(height, _DRAFT_SIDE))) or (None, None)
                image.decodermaxblock = len(data)
                return Picture(
                    data,
                    "jpg" if is_jpeg else "png",
                    width,
                    height,
                    _shrunk(image if image.mode == "L" else image.convert("L"), box),
                )
            pixels = _to_8_bit(ImageOps.exif_transpose(image))
    except (OSError, ValueError, SyntaxError):
        raise BadImage(where, "truncated or damaged image") from None
    encoded = encode_image(pixels, lossless=not is_jpeg)
    return Picture(encoded, "jpg" if is_jpeg else "png", pixels.shape[1], pixels.shape[0], preview(pixels), orientation)


def _shrunk(grey: Image.Image, box: tuple[float, float, float, float] | None = None) -> Array:
    return np.asarray(grey.resize((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.BILINEAR, box, reducing_gap=1.5))


def preview(pixels: Array) -> Array:
    """The grey square from which an image's fingerprint is taken."""
    grey = to_grey(pixels)
    while min(grey.shape) >= 4 * PREVIEW_SIDE and not (grey.shape[0] % 2 or grey.shape[1] % 2):
        grey = cv2.resize(grey, None, fx=0.5, fy=0.5)
    return _shrunk(Image.fromarray(grey))


def to_grey(pixels: Array) -> Array:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)


def encode_image(pixels: Array, *, lossless: bool = False, quality: int = JPEG_QUALITY) -> bytes:
    """PNG if `lossless`, otherwise JPEG."""
    if lossless:
        return cv2.imencode(".png", pixels)[1].tobytes()
    return cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def read_image(source: Path | bytes, *, grey: bool = False, shrink: float = 1) -> Array:
    """Upright pixels of a stored image. A JPEG may come up to `shrink` times smaller, which is quicker."""
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
    except FileNotFoundError:
        raise BadImage(source, "missing image", "Restore it; `skyloop check` lists what is missing.") from None
    factor = max(f for f in _SHRINK_FLAGS if f <= max(shrink, 1)) if data[:2] == b"\xff\xd8" else 1
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), _SHRINK_FLAGS[factor][grey]) if data else None
    if pixels is None:
        raise BadImage(source if isinstance(source, Path) else "image", "truncated or damaged image")
    return pixels


def read_any_image(path: Path) -> Array:
    """Upright BGR pixels of a user's file, checked and made plain first."""
    return read_image(load_picture(path).data)


def upright_xyxy(xyxy: Array, orientation: int, upright_wh: tuple[int, int]) -> Array:
    """Move (N, 4) boxes from a file's stored pixel order to its upright image. Corners may come swapped."""
    if orientation > 4:
        xyxy = xyxy[:, [1, 0, 3, 2]]
    flips = (orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8))
    return np.where(flips * 2, upright_wh * 2 - xyxy, xyxy)

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from datatools.boxes import ordered_corners
from datatools.images import BadImage, load_picture, read_image, upright_xyxy
from tests.making import bright_box, jpeg, photo, real_data

RGB = photo(0)[..., ::-1].copy()


def encoded(image, kind, **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def with_orientation(pixels, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(Image.fromarray(pixels), "JPEG", exif=exif, quality=95)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_and_boxes_turn_upright_together(orientation):
    stored = np.zeros((60, 100, 3), np.uint8)
    stored[8:24, 16:56] = 255
    data = with_orientation(stored, orientation)
    picture = load_picture(data)
    as_opencv_turns_it = bright_box(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))
    moved = ordered_corners(upright_xyxy(np.array([[16, 8, 56, 24]]), orientation, (picture.width, picture.height)))[0]
    assert (
        moved.tolist()
        == as_opencv_turns_it.tolist()
        == bright_box(np.asarray(Image.open(io.BytesIO(picture.data)))).tolist()
    )


def test_real_photos_in_every_orientation_look_the_same():
    pictures = [
        read_image(load_picture(path).data, shrink=8).astype(int)
        for path in sorted(real_data("formats/exif").glob("*.jpg"))
    ]
    assert max(np.abs(picture - pictures[1]).mean() for picture in pictures) < 6


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encoded(Image.fromarray(RGB).convert("CMYK"), "JPEG", quality=95), RGB),
        (encoded(Image.fromarray(RGB[..., 0]), "JPEG", quality=95), RGB[..., [0, 0, 0]]),
        (encoded(Image.fromarray(RGB[..., 0].astype(np.uint16) * 257), "PNG"), RGB[..., [0, 0, 0]]),
        (cv2.imencode(".png", RGB[..., ::-1].astype(np.uint16) * 257)[1].tobytes(), RGB),
        (encoded(Image.fromarray(RGB).convert("RGBA"), "PNG"), RGB),
        (encoded(Image.new("RGBA", (160, 120), (0, 0, 0, 0)), "PNG"), np.full_like(RGB, 255)),
        (encoded(Image.fromarray(RGB), "WEBP", lossless=True), RGB),
    ],
    ids=["cmyk", "grey", "16-bit grey", "16-bit colour", "rgba", "transparent", "webp"],
)
def test_unusual_images_are_read_rightly(data, expected):
    assert np.abs(read_image(load_picture(data).data)[..., ::-1].astype(int) - expected).mean() < 2.5


def test_a_thermal_image_keeps_its_contrast():
    raw = 7000 + RGB[..., 0].astype(np.uint16)
    assert np.ptp(read_image(load_picture(encoded(Image.fromarray(raw), "TIFF")).data)) == 255


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty file"),
        (b"hello", "not an image"),
        (jpeg(photo(0))[:2500], "truncated or damaged image"),
        (encoded(Image.fromarray(RGB), "PNG")[:5000], "truncated or damaged image"),
        (b"P5 20000 20000 255 ", "too many pixels"),
    ],
    ids=["empty", "text", "cut jpeg", "cut png", "huge"],
)
def test_a_bad_image_has_a_reason(data, reason):
    with pytest.raises(BadImage) as caught:
        load_picture(data, "a.jpg")
    assert caught.value.reason == reason

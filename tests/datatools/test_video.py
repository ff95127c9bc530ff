import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from datatools.errors import InputError
from datatools.video import VideoReader
from tests.making import jpeg, numbered_frame, photo, read_number, write_video

FRAMES = [numbered_frame(number) for number in range(40)]
UNEVEN_MS = np.cumsum([0, *[20, 100, 33] * 13]).tolist()


def decode(path):
    with VideoReader(path) as video:
        return [(frame.index, frame.time_s, frame.bgr()) for frame in video], video.damage


@pytest.mark.parametrize(
    ("name", "settings", "times_s"),
    [
        ("ntsc.mp4", {"rate": Fraction(30000, 1001)}, np.arange(40) * 1.001 / 30),
        ("b-frames.mp4", {"options": {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}}, np.arange(40) / 30),
        ("variable.mkv", {"times_ms": UNEVEN_MS}, np.array(UNEVEN_MS) / 1000),
        ("late.ts", {"times_ms": [5000 + 40 * i for i in range(40)]}, np.arange(40) / 25),
        ("raw.h264", {"rate": 25}, np.arange(40) / 25),
        ("a b [1] #2 100% é.MP4", {}, np.arange(40) / 30),
    ],
)
def test_numbers_and_times_match_what_is_shown(tmp_path, name, settings, times_s):
    frames, damage = decode(write_video(tmp_path / name, FRAMES, **settings))
    assert [(index, read_number(pixels)) for index, _, pixels in frames] == [(number, number) for number in range(40)]
    assert np.allclose([time_s for _, time_s, _ in frames], times_s, atol=2e-3)
    assert damage is None


@pytest.mark.parametrize(("matrix", "turns"), [((0, 1, -1, 0), -1), ((-1, 0, 0, -1), 2), ((0, -1, 1, 0), 1)])
def test_a_rotation_tag_gives_upright_frames(tmp_path, matrix, turns):
    stored = photo(1, (96, 64))
    data = bytearray(write_video(tmp_path / "phone.mp4", [stored] * 3).read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    (tmp_path / "phone.mp4").write_bytes(data)
    with VideoReader(tmp_path / "phone.mp4") as video:
        frame = next(iter(video))
        assert np.abs(frame.bgr().astype(int) - np.rot90(stored, turns)).mean() < 5
        assert frame.luma().shape == frame.bgr().shape[:2]


def test_sound_data_and_a_larger_cover_picture_are_passed_over(tmp_path):
    def add_streams(file, video):
        sound, cover = file.add_stream("aac", 8000), file.add_stream("mjpeg")
        cover.cctx.width, cover.cctx.height, cover.cctx.pix_fmt, cover.disposition = (
            320,
            240,
            "yuvj420p",
            av.stream.Disposition.attached_pic,
        )
        file.metadata["timecode"] = "01:00:00:00"

        def finish():
            packet = av.Packet(jpeg(photo(0, (320, 240))))
            packet.stream, packet.pts, packet.dts = cover, 0, 0
            silence = av.AudioFrame.from_ndarray(np.zeros((2, 32000), np.float32), format="fltp", layout="stereo")
            silence.sample_rate = 8000
            file.mux([packet, *sound.encode(silence), *sound.encode(None)])

        return finish

    path = write_video(tmp_path / "full.mp4", FRAMES, prepare=add_streams)
    with av.open(str(path)) as file:
        assert ({stream.type for stream in file.streams}, len(file.streams.video)) == ({"audio", "data", "video"}, 2)
    frames, damage = decode(path)
    assert ([read_number(pixels) for _, _, pixels in frames], damage) == (list(range(40)), None)


def test_a_wrong_frame_count_in_the_header_loses_nothing(tmp_path):
    data = bytearray(
        write_video(tmp_path / "a.avi", FRAMES, codec="mpeg4", options={"qmin": "2", "qmax": "2"}).read_bytes()
    )
    struct.pack_into("<I", data, data.index(b"avih") + 24, 7)
    struct.pack_into("<I", data, data.index(b"strh") + 40, 7)
    (tmp_path / "a.avi").write_bytes(data)
    assert [read_number(pixels) for _, _, pixels in decode(tmp_path / "a.avi")[0]] == list(range(40))


@pytest.mark.parametrize(
    ("codec", "bits", "red_weight", "full_range"),
    [
        ("libx264", 8, 0.299, False),
        ("libx264", 8, 0.2126, False),
        ("libx264", 8, 0.2126, True),
        ("libx265", 10, 0.2126, False),
        ("libx265", 10, 0.2126, True),
    ],
)
def test_colours_are_right(tmp_path, codec, bits, red_weight, full_range):
    blue, green, red = np.array([40, 180, 220]) / 255
    blue_weight = 0.114 if red_weight == 0.299 else 0.0722
    luma = red_weight * red + blue_weight * blue + (1 - red_weight - blue_weight) * green
    chroma = np.array([(blue - luma) / (2 - 2 * blue_weight), (red - luma) / (2 - 2 * red_weight)])
    values = np.r_[255 * luma, 128 + 255 * chroma] if full_range else np.r_[16 + 219 * luma, 128 + 224 * chroma]
    pix_fmt = "yuv420p" if bits == 8 else "yuv420p10le"
    with av.open(str(tmp_path / "colour.mp4"), "w") as file:
        stream = file.add_stream(
            codec, 30, {"crf": "4"} | ({"x265-params": "log-level=none"} if "265" in codec else {})
        )
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 64, 64, pix_fmt
        frame = av.VideoFrame(64, 64, pix_fmt)
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_range = 5 if red_weight == 0.299 else 1, 2 if full_range else 1
        for plane, value in zip(frame.planes, values, strict=True):
            np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = round(value * 2 ** (bits - 8))
        file.mux([*stream.encode(frame), *stream.encode(None)])
    assert np.abs(decode(tmp_path / "colour.mp4")[0][0][2][32, 32].astype(int) - (40, 180, 220)).max() <= 3


@pytest.mark.parametrize(
    ("pix_fmt", "codec"), [("gray", "ffv1"), ("gray16le", "ffv1"), ("yuv444p", "libx264"), ("yuv420p", "ffv1")]
)
def test_grey_video_of_an_odd_size(tmp_path, pix_fmt, codec):
    grey = photo(3, (101, 77))[..., :1].repeat(3, 2)
    with VideoReader(write_video(tmp_path / "thermal.mkv", [grey] * 2, codec=codec, pix_fmt=pix_fmt)) as video:
        frame = next(iter(video))
        assert frame.luma().shape == (77, 101)
        assert np.abs(frame.bgr().astype(int) - grey).mean() < 2.5


@pytest.mark.parametrize(("name", "container"), [("cut.mp4", {"movflags": "faststart"}), ("cut.mkv", None)])
def test_a_recording_that_was_cut_off_gives_its_readable_frames(tmp_path, name, container):
    path = write_video(tmp_path / name, [photo(seed) for seed in range(60)], container=container)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, damage = decode(path)
    assert 15 < len(frames) < 45
    assert f"after {len(frames)} frames" in damage


def test_a_recording_without_its_index_is_refused(tmp_path):
    path = write_video(tmp_path / "cut.mp4", [photo(seed) for seed in range(20)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"cut\.mp4.*index"):
        VideoReader(path)

import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

import cv2
import numpy as np
import pytest

from datatools.images import read_image
from datatools.store.samples import read_samples
from datatools.video import VideoReader
from pipelines.ingest import videos
from pipelines.ingest.add import add
from pipelines.ingest.options import AddOptions
from tests.making import flight, jpeg, noisy, numbered_frame, photo, read_number, save, sky, with_square, write_video


def frames(project):
    return [sample.frame for sample in read_samples(project)]


def states(project):
    return {sample.frame: sample.label_state for sample in read_samples(project)}


@pytest.fixture
def counting(tmp_path):
    return write_video(tmp_path / "count.mp4", map(numbered_frame, range(90)))


def test_list_gives_the_documented_keys(project, tmp_path, skyloop):
    skyloop(project, "add", flight(tmp_path / "a.mp4", label="Bird"), "--every", 10, "--split", "val")
    second = skyloop(project, "list", "--json").json[1]
    assert read_image(project.root / second["path"]).shape == (128, 192, 3)
    assert (
        second.items()
        >= {"width": 192, "height": 128, "source": "a.mp4", "frame": 10, "split": "val", "label_state": "boxes"}.items()
    )
    assert second["time_s"] == pytest.approx(1 / 3)
    assert second["boxes"] == [{"label": "bird", "xyxy": [60, 40, 76, 56], "origin": "imported"}]


def test_a_moving_speck_is_kept_and_noise_is_dropped(project, tmp_path):
    rng = np.random.default_rng(0)
    write_video(tmp_path / "in" / "speck.mp4", (noisy(with_square(sky(), 20 + 3 * i, 60), rng) for i in range(60)))
    write_video(tmp_path / "in" / "noise.mp4", (noisy(sky(), rng) for _ in range(60)))
    add(project, [tmp_path / "in"])
    sources = [sample.source for sample in read_samples(project)]
    assert sources.count("noise.mp4") == 1
    assert 10 <= sources.count("speck.mp4") <= 30


def test_ranges_more_and_repeats(project, counting, skyloop):
    skyloop(project, "add", counting, "--every", 10, "--range", "1-2")
    assert frames(project) == [30, 40, 50]
    skyloop(project, "more", "count.mp4", "--every", 5, "--range", "0:01.6-0:02.1", "--range", "2.8-")
    assert frames(project) == [30, 40, 50, 55, 60, 85]
    assert [read_number(read_image(sample.path)) for sample in read_samples(project)] == frames(project)
    before = list(project.db.iterdump())
    skyloop(project, "add", counting, "--every", 10, "--range", "1-2")
    assert list(project.db.iterdump()) == before


def test_a_budget_is_spread_over_the_whole_video(project, counting):
    add(project, [counting], AddOptions(every=1, budget=4))
    assert (
        [read_number(read_image(sample.path)) for sample in read_samples(project)] == frames(project) == [0, 30, 59, 89]
    )
    assert len(list(project.images_folder.glob("*/*"))) == 4


def test_footage_for_testing_is_sampled_evenly(project, counting):
    add(project, [counting], AddOptions(split="test"))
    assert frames(project) == list(range(0, 90, 10))


def test_lossless_frames_equal_the_decoded_ones(project, tmp_path):
    add(project, [flight(tmp_path / "a.mp4")], AddOptions(every=100, lossless=True))
    with VideoReader(tmp_path / "a.mp4") as video:
        assert np.array_equal(read_image(next(read_samples(project)).path), next(iter(video)).bgr())


def test_a_gap_in_a_fully_labelled_file_is_empty(project, tmp_path):
    add(project, [flight(tmp_path / "a.mp4", rows=[*range(8), *range(13, 30)])], AddOptions(every=10))
    assert states(project) == {0: "boxes", 10: "empty", 20: "boxes"}


def test_keyframes_are_all_kept_and_make_no_negatives(project, tmp_path):
    add(project, [flight(tmp_path / "a.mp4", rows=[1, 17, 28])])
    found = states(project)
    assert {frame for frame in found if found[frame] != "unlabelled"} == {1, 17, 28}
    assert len(found) > 3


def test_tracker_output_is_neither_truth_nor_negative(project, tmp_path):
    rows = "".join(f"{i},drone,5,5,9,9,0.9,{'tracker' if i else 'human'}\n" for i in range(15))
    save(flight(tmp_path / "a.mp4").with_suffix(".csv"), "frame,label,x,y,w,h,score,origin\n" + rows)
    add(project, [tmp_path / "a.mp4"], AddOptions(every=10))
    assert states(project) == {0: "boxes", 10: "unlabelled", 20: "unlabelled"}
    assert [bool(sample.boxes) for sample in read_samples(project, proposals=True)] == [False, True, False]


@pytest.mark.parametrize(("rows", "last"), [(12, "unlabelled"), (45, "boxes")])
def test_labels_of_another_length_get_both_counts(project, tmp_path, skyloop, rows, last):
    message = skyloop(project, "add", flight(tmp_path / "a.mp4", rows=range(rows)), "--every", 10).err
    assert f"{rows} frames, and the video has 30" in message
    assert states(project)[20] == last


def test_labels_that_come_later_reach_the_stored_frames(project, tmp_path):
    add(project, [flight(tmp_path / "a.mp4", label=None)], AddOptions(every=10))
    add(project, [flight(tmp_path / "a.mp4")], AddOptions(every=10))
    assert set(states(project).values()) == {"boxes"}


def test_one_bad_input_fails_the_command_but_not_the_others(project, tmp_path, skyloop):
    flight(tmp_path / "in" / "good.mp4")
    save(flight(tmp_path / "in" / "typo.mp4", 1).with_suffix(".csv"), "frame,label,x,y,w,h\n0,drone,1,two,3,4\n")
    save(tmp_path / "in" / "broken.mp4", b"not a video")
    message = skyloop(project, "add", tmp_path / "in", tmp_path / "absent", status=1).err
    assert all(text in message for text in ("typo.csv, line 2: y is 'two'", "broken.mp4", "absent"))
    assert {sample.source for sample in read_samples(project)} == {"good.mp4"}


def test_awkward_files_and_names(project, tmp_path, skyloop):
    good = ["a b [1] #2 100% é.JPG", "one/same.jpg", "two/same.jpg"]
    for seed, name in enumerate(good):
        save(tmp_path / "in" / name, photo(seed))
    save(tmp_path / "in" / "png.JPEG", cv2.imencode(".png", photo(9))[1].tobytes())
    bad = {
        "cut.jpg": jpeg(photo(8))[:2000],
        "empty.jpg": b"",
        ".DS_Store": b"x",
        "._a.jpg": b"x",
        "z.jpg": (tmp_path / "in" / good[0]).read_bytes(),
    }
    for name, data in bad.items():
        save(tmp_path / "in" / name, data)
    before = {path: path.read_bytes() for path in (tmp_path / "in").rglob("*.*")}
    skyloop(project, "add", tmp_path / "in", "--empty", "--split", "train")
    assert {sample.name for sample in read_samples(project)} == {*good, "png.JPEG"}
    assert {skip["item"] for skip in skyloop(project, "list", "--skipped", "--json").json} == set(bad)
    assert {path: path.read_bytes() for path in before} == before
    skyloop(project, "export", "yolo", tmp_path / "out", "--no-mirror")
    assert (
        len(list((tmp_path / "out" / "train" / "images").iterdir()))
        == len(list((tmp_path / "out" / "train" / "labels").iterdir()))
        == 4
    )


def test_the_timeline_and_contact_sheet_show_what_was_kept(project, counting, tmp_path, skyloop):
    skyloop(project, "add", counting, "--every", 5, "--range", "1.5-")
    bar = skyloop(project, "timeline").out.split("|")[1]
    assert bar[:19].isspace()
    assert not bar[20:].isspace()
    skyloop(project, "timeline", "count.mp4", "--out", tmp_path / "sheet.png")
    ticks = read_image(tmp_path / "sheet.png")[40, :, 2] > 200
    assert (ticks.sum(), ticks[: len(ticks) // 2].sum()) == (9, 0)


def test_a_killed_add_resumes(project, tmp_path, skyloop):
    for seed in range(12):
        flight(tmp_path / "in" / f"{seed}.mp4", seed, frames=60, step=2)
    command = [
        shutil.which("skyloop", path=sys.exec_prefix + "/bin"),
        "-C",
        project.root,
        "add",
        tmp_path / "in",
        "--keep-all",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not project.value("SELECT 1 FROM samples") and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    skyloop(project, "add", tmp_path / "in", "--keep-all")
    assert [sample.label_state for sample in read_samples(project)] == ["boxes"] * 720
    skyloop(project, "check")


def test_an_interrupt_stops_a_worker_in_mid_video(project, counting, monkeypatch):
    done, reader = threading.Event(), videos.read_video

    def endless(job, advance):
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            for _ in range(3000):
                advance(0)
                time.sleep(0.01)
        except CancelledError:
            done.set()
            raise
        return reader(job)

    monkeypatch.setattr(videos, "read_video", endless)
    with pytest.raises(KeyboardInterrupt):
        add(project, [counting])
    assert done.wait(20)

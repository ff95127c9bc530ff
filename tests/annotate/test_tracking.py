import numpy as np
import pytest

from annotate.selection import choose_next
from annotate.tracking import keyframes
from converters.formats.frame_csv import read_frame_csv
from datatools.boxes import Boxes, iou
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.samples import read_samples
from datatools.store.snapshots import take_snapshot
from datatools.video import VideoReader, frames_from
from pipelines.demo.clips import render_clip
from pipelines.prelabel.by_tracking import spread_new_keyframes
from tests.making import flight, numbered_frame, photo, read_number, real_data, save, sky, with_square, write_video


def run_track(skyloop, video, rows, header="frame,label,x,y,w,h"):
    keys = save(video.with_name("keys.txt"), "\n".join([header, *rows]))
    report = skyloop("track", video, "--keys", keys, "--out", video.with_name("all.csv"), "--json").json
    return read_frame_csv(video.with_name("all.csv")), report


def right(found, frame, x, y, side=12):
    return bool((iou(found.boxes.xyxy[found.rows_of(frame)], np.array([x, y, x + side, y + side])) > 0.6).any())


def curve(frame):
    return round(150 + 110 * np.sin(frame / 14)), round(110 + 60 * np.cos(frame / 9))


@pytest.mark.parametrize("raw_bytes", [10**9, 10**6])
def test_one_box_is_followed_both_ways_under_a_moving_camera(tmp_path, skyloop, monkeypatch, raw_bytes):
    monkeypatch.setattr(keyframes, "_RAW_BYTES", raw_bytes)
    ground = photo(1, (520, 240)) // 2 + 110
    video = write_video(
        tmp_path / "a.mp4", (with_square(ground[:, 2 * i : 2 * i + 320], *curve(i), 12) for i in range(80))
    )
    found, report = run_track(skyloop, video, ["40,drone,{},{},12,12".format(*curve(40))])
    assert all(right(found, frame, *curve(frame)) for frame in range(80))
    assert (report["filled"], report["asks"]) == (79, [])
    assert found.origin.tolist() == ["tracker"] * 40 + ["imported"] + ["tracker"] * 39
    assert not found.is_dense


def test_objects_keep_their_tracks_whatever_the_order_of_the_rows(tmp_path, skyloop):
    frames = (with_square(with_square(sky(), 20 + 4 * i, 60, 12), 280 - 4 * i, 100, 12) for i in range(61))
    rows = ["0,bird,20,60,12,12", "0,bird,280,100,12,12", "60,bird,40,100,12,12", "60,bird,260,60,12,12"]
    found, _ = run_track(skyloop, write_video(tmp_path / "a.mp4", frames), rows)
    assert all(right(found, i, 20 + 4 * i, 60) and right(found, i, 280 - 4 * i, 100) for i in range(61))
    assert len(set(zip(found.boxes.track_id, found.boxes.xyxy[:, 1] > 80, strict=True))) == 2
    found, _ = run_track(skyloop, tmp_path / "a.mp4", [rows[0] + ",7", rows[2] + ",3"], "frame,label,x,y,w,h,track")
    assert np.bincount(found.boxes.track_id)[[3, 7]].tolist() == [61, 61]


def test_a_hidden_object_gets_no_box_and_a_keyframe_is_asked_for(tmp_path, skyloop):
    frames = (sky() if 25 <= i < 50 else with_square(sky(), 20 + 3 * i, 60, 12) for i in range(80))
    found, report = run_track(
        skyloop, write_video(tmp_path / "a.mp4", frames), ["0,drone,20,60,12,12", "79,drone,257,60,12,12"]
    )
    assert found.frames.tolist() == [*range(25), *range(50, 80)]
    assert all(right(found, i, 20 + 3 * i, 60) for i in found.frames)
    assert [25 <= frame < 50 for frame in report["asks"]] == [True]


def test_an_object_that_leaves_is_not_in_doubt(tmp_path, skyloop):
    video = write_video(tmp_path / "a.mp4", (with_square(sky(), 200 + 4 * i, 60, 12) for i in range(70)))
    found, report = run_track(skyloop, video, ["0,drone,200,60,12,12"])
    assert 26 <= found.frames.max() <= 31
    assert report["asks"] == []


@pytest.mark.parametrize(
    ("row", "cause"),
    [("99,drone,20,40,16,16", "last frame is 29"), ("0,drone,900,40,16,16", "no area"), ("", "no box")],
)
def test_keyframes_that_do_not_fit_the_video_are_refused(tmp_path, skyloop, row, cause):
    video, keys = flight(tmp_path / "a.mp4"), save(tmp_path / "keys.csv", f"frame,label,x,y,w,h\n{row}\n")
    assert cause in skyloop("track", video, "--keys", keys, "--out", tmp_path / "all.csv", status=1).err
    assert "would replace" in skyloop("track", video, "--keys", keys, "--out", tmp_path / "a.csv", status=1).err


def test_a_real_clip_is_filled_from_four_keyframes():
    video = real_data("clips/train/V_DRONE_001.mp4")
    labels = read_frame_csv(video.with_suffix(".csv"))
    with VideoReader(video) as reader:
        tracks = keyframes.track_frames(reader, {f: labels.boxes[labels.rows_of(f)] for f in (0, 90, 180, 270)})
    overlaps = [
        iou(tracks.boxes[frame].xyxy[0], xyxy) for frame, xyxy in zip(labels.frame, labels.boxes.xyxy, strict=True)
    ]
    assert np.mean(np.array(overlaps) >= 0.5) > 0.9


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_seeking_lands_on_the_same_frames_as_reading_through(tmp_path, name):
    video = write_video(tmp_path / name, map(numbered_frame, range(250)), rate=10, options={"g": "30"})
    with VideoReader(video) as reader:
        times = [frame.time_s for frame in reader]
    assert [(f.index, read_number(f.bgr())) for f in frames_from(video, 203, times[203])] == [
        (i, i) for i in range(203, 250)
    ]


def test_tracked_frames_train_under_the_rule_and_never_score(project, tmp_path, skyloop):
    for seed, split in enumerate(("train", "test")):
        skyloop(project, "add", flight(tmp_path / f"{split}.mp4", seed, rows=[0]), "--every", 5, "--split", split)
    result = skyloop(project, "prelabel", "--with", "track", "--json")
    assert (result.json["accepted"], result.json["proposed"]) == (5, 5)
    assert "confidence of 0.5" in result.err
    snapshot = take_snapshot(project)
    assert [[s.frame for s in snapshot.samples(split)] for split in ("train", "test")] == [[0, 5, 10, 15, 20, 25], [0]]
    assert all(abs(s.boxes.xyxy[0, 0] - 20 - 4 * s.frame) < 2 for s in snapshot.samples("train"))

    save(project.root / "skyloop.toml", "[accept]\ntracker = 1\n")
    assert skyloop(project, "prelabel", "--with", "track", "--json").json["accepted"] == 0
    assert len(list(take_snapshot(Project(project.root)).samples("train"))) == 1
    (tmp_path / "test.mp4").unlink()
    assert "no longer here" in skyloop(project, "prelabel", "--with", "track", status=1).err


def test_a_withdrawn_keyframe_takes_its_tracked_boxes_with_it(project, tmp_path, skyloop):
    skyloop(project, "add", flight(tmp_path / "a.mp4", label=None), "--every", 5)
    add_labels(project, [Label(3, Boxes([60, 40, 76, 56], [1]), "human", "owner", "hand")], project.classes)
    assert (spread_new_keyframes(project).accepted, spread_new_keyframes(project).accepted) == (5, 0)
    add_labels(project, [Label(3, None, "human", "owner", "hand")], ())
    spread_new_keyframes(project)
    assert not any(sample.boxes for sample in read_samples(project, proposals=True))


def test_motion_finds_the_objects_without_any_label(project, tmp_path, skyloop):
    render_clip(tmp_path / "a.mp4", ("drone",), 3)
    truth = read_frame_csv((tmp_path / "a.csv").rename(tmp_path / "truth.txt"))
    skyloop(project, "add", tmp_path / "a.mp4", "--every", 10)
    assert skyloop(project, "prelabel", "--with", "motion", "--class", "bird", "--json").json["accepted"] == 0
    for sample in read_samples(project, proposals=True):
        assert sample.boxes.class_id.tolist() == [1]
        assert np.abs(sample.boxes.centre_xy - truth.boxes.centre_xy[sample.frame]).max() < 6
    assert {row["label_state"] for row in skyloop(project, "list", "--json").json} == {"unlabelled"}


def test_rare_scenes_do_not_crowd_out_the_common_one(project, tmp_path, skyloop):
    for number in range(20):
        save(tmp_path / "in" / f"rare{chr(97 + number)}.png", photo(number))
        save(tmp_path / "in" / f"common{chr(97 + number)}.png", with_square(photo(99), 7 * number, 5 * number))
    skyloop(project, "add", tmp_path / "in")
    chosen = choose_next(project, list(read_samples(project)), 16)
    assert 4 <= sum("common" in sample.name for sample in chosen) <= 12


def test_the_next_frames_are_spread_and_never_near_copies(project, tmp_path, skyloop):
    flight(tmp_path / "in" / "known.mp4", 1, frames=90, rows=[44])
    flight(tmp_path / "in" / "new.mp4", 2, frames=90, label=None)
    flight(tmp_path / "in" / "still.mp4", 3, frames=90, label=None, step=0)
    skyloop(project, "add", tmp_path / "in", "--every", 2)
    pool = [sample for sample in read_samples(project) if sample.boxes is None]
    chosen = choose_next(project, pool, 100)
    assert {(s.source, 35 < s.frame < 55) for s in chosen[:2]} == {("new.mp4", True), ("still.mp4", True)}
    assert [sample.source for sample in chosen].count("still.mp4") == 1
    assert np.diff(sorted(sample.frame for sample in chosen if sample.source == "new.mp4")).min() >= 6

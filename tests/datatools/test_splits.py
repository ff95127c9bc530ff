import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters.export import export
from datatools.boxes import Boxes
from datatools.dedup import mark_duplicates, unmark_duplicates
from datatools.splits.assign import split_project
from datatools.splits.balance import deal
from datatools.splits.groups import find_leaks
from datatools.store.labels import Label, add_labels
from datatools.store.samples import read_samples
from datatools.store.snapshots import take_snapshot
from datatools.video import VideoReader
from pipelines.ingest.add import add
from pipelines.ingest.datasets import import_dataset
from pipelines.ingest.options import AddOptions
from tests.making import flight, jpeg, photo, real_data, save, sky, with_square, write_video

SHARES = np.array([0.7, 0.15, 0.15])


def splits_by_source(project):
    found = {}
    for sample in read_samples(project):
        found.setdefault(sample.source, set()).add(sample.split)
    return found


def altered_copy(source, target, mirror):
    with VideoReader(source) as video:
        write_video(
            target, [cv2.flip(frame.bgr(), 1) if mirror else frame.bgr() for frame in video], options={"crf": "24"}
        )
    return target


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 40)), min_size=1, max_size=60))
def test_dealing_trains_on_every_class_and_keeps_near_the_shares(groups):
    counts = np.array([np.eye(3)[kind] * size for kind, size in groups])
    chosen = deal(counts, np.zeros((3, 3)), SHARES, np.ones(3, bool))
    got = np.array([counts[chosen == split].sum(axis=0) for split in range(3)])
    assert ((got[0] > 0) == (counts.sum(axis=0) > 0)).all()
    assert (np.abs(got - SHARES[:, None] * counts.sum(axis=0)) <= 2 * counts.max(axis=0)).all()
    if len(groups) >= 5:
        assert (got.sum(axis=1) > 0).all()


def test_recordings_stay_whole_balanced_and_stable(project, tmp_path):
    for seed in range(14):
        flight(tmp_path / "a" / f"{seed}.mp4", seed, frames=8, label=("drone", "bird")[seed % 2])
    add(project, [tmp_path / "a"], AddOptions(every=2))
    split_project(project)
    before = splits_by_source(project)
    assert all(len(splits) == 1 for splits in before.values())
    assert len({(sample.split, sample.boxes.class_id[0]) for sample in read_samples(project)}) == 6
    add(project, [flight(tmp_path / "b" / f"new{seed}.mp4", 20 + seed, frames=8) for seed in range(4)])
    add(project, [tmp_path / "a"], AddOptions(every=1))
    split_project(project)
    assert splits_by_source(project).items() >= before.items()


def test_a_renamed_video_is_recognised_and_keeps_its_split(project, tmp_path):
    add(project, [flight(tmp_path / "a.mp4")], AddOptions(split="train", every=5))
    report = add(project, [shutil.copy(tmp_path / "a.mp4", tmp_path / "b.mp4")], AddOptions(split="test", every=5))
    assert (report.added, splits_by_source(project)) == (0, {"a.mp4": {"train"}})


@pytest.mark.parametrize("mirror", [False, True])
def test_a_reencoded_or_mirrored_video_joins_its_original(project, tmp_path, mirror):
    add(project, [flight(tmp_path / "a.mp4", label=None)], AddOptions(split="test"))
    add(project, [altered_copy(tmp_path / "a.mp4", tmp_path / "copy.mp4", mirror), flight(tmp_path / "other.mp4", 7)])
    split_project(project)
    assert splits_by_source(project)["copy.mp4"] == {"test"}


def test_a_leak_that_the_user_made_counts_in_no_snapshot_until_repaired(project, tmp_path):
    add(project, [flight(tmp_path / "a.mp4"), flight(tmp_path / "b.mp4", 5)], AddOptions(split="train", every=5))
    shutil.copy(tmp_path / "a.csv", tmp_path / "copy.csv")
    add(project, [altered_copy(tmp_path / "a.mp4", tmp_path / "copy.mp4", False)], AddOptions(split="test", every=2))
    assert [leak.names for leak in find_leaks(project)] == [["a.mp4", "copy.mp4"]]
    snapshot = take_snapshot(project)
    assert (list(snapshot.samples("test")), len(list(snapshot.samples("test", leaked=True)))) == ([], 15)
    assert list(export(project, "coco", tmp_path / "out")["splits"]) == ["train", "leaked"]
    split_project(project, repair=True)
    assert find_leaks(project) == []


def test_a_lone_video_is_split_into_time_blocks_with_gaps(project, tmp_path):
    path = flight(tmp_path / "lone.mp4", frames=120, step=1)
    add(project, [path], AddOptions(every=2))
    split_project(project)
    add(project, [path], AddOptions(every=1))
    split_project(project)
    train, val, test = (
        [sample.frame for sample in read_samples(project, split=split)] for split in ("train", "val", "test")
    )
    assert min(val) - max(train) > 4
    assert min(test) - max(val) > 4
    assert len(train) > 70
    assert find_leaks(project) == []


def test_numbered_frames_are_one_recording_and_numbered_photos_are_not(project, tmp_path):
    for number in range(12):
        save(
            tmp_path / "in" / ("train", "valid")[number % 2] / f"video3_{number}_JPEG.rf.{number:x}f3a.jpg",
            with_square(photo(0), 9 * number, 30),
        )
        save(tmp_path / "in" / f"n01503061_{number}.jpg", photo(100 + number))
    add(project, [tmp_path / "in"])
    recordings = [
        {sample.recording for sample in read_samples(project) if prefix in sample.name} for prefix in ("video3", "n015")
    ]
    assert list(map(len, recordings)) == [1, 12]


@pytest.mark.parametrize("by", ["scene", "site"])
def test_one_scene_or_site_stays_on_one_side(project, tmp_path, by):
    for site in range(4):
        for take in range(3):
            frames = [with_square(photo(site), 10 + 12 * i, 15 + 30 * take) for i in range(4)]
            add(
                project,
                [write_video(tmp_path / f"{site}-{take}.mp4", frames)],
                AddOptions(every=1, empty=True, tags={"site": str(site)}),
            )
    split_project(project, by=by)
    found = splits_by_source(project)
    assert [len(set().union(*(found[f"{site}-{take}.mp4"] for take in range(3)))) for site in range(4)] == [1] * 4
    assert set().union(*found.values()) == {"train", "val", "test"}


def test_the_published_split_of_the_stills_leaks_and_is_repaired(project, skyloop):
    report = import_dataset(project, real_data("stills"))
    assert (report.added, report.skipped["byte copy"], project.classes) == (869, 282, ("drone", "bird"))
    out = skyloop(project, "check", status=1).out
    assert all(f"video{number}" in out for number in range(14, 20))
    counts = skyloop(project, "split", "--repair", "--json").json
    assert counts == pytest.approx({"train": 608, "val": 130, "test": 130}, abs=45)
    assert len({(sample.name.split("/")[1][:7], sample.split) for sample in read_samples(project)}) == 6
    skyloop(project, "check")


def test_dedup_marks_each_kind_of_copy_and_can_be_undone(project, tmp_path):
    scene = sky((640, 480))
    scene[380:] = photo(1, (640, 100))
    original = with_square(scene, 100, 100, 6)
    save(tmp_path / "a.png", original)
    save(tmp_path / "b.jpg", jpeg(original, 70))
    save(tmp_path / "c.jpg", cv2.resize(original, (320, 240), interpolation=cv2.INTER_AREA))
    save(tmp_path / "d.jpg", cv2.flip(original, 1))
    save(tmp_path / "moved.jpg", with_square(scene, 112, 100, 6))
    save(tmp_path / "gone.jpg", scene)
    add(project, sorted(tmp_path.glob("*.*g")))
    assert {d.sample.name: d.kind for d in mark_duplicates(project)} == {
        "b.jpg": "re-encoded",
        "c.jpg": "resized",
        "d.jpg": "mirrored",
    }
    assert sorted(sample.name for sample in read_samples(project)) == ["a.png", "gone.jpg", "moved.jpg"]
    assert mark_duplicates(project) == []
    assert (unmark_duplicates(project), len(list(read_samples(project)))) == (3, 6)


def test_dedup_never_hides_hand_drawn_labels(project, tmp_path):
    add(
        project,
        [
            save(tmp_path / f"{name}.jpg", jpeg(photo(0), quality))
            for name, quality in (("a", 95), ("b", 85), ("c", 75))
        ],
    )
    add_labels(
        project, [Label(i, Boxes([1, 1, 20, 20], [0]), "human", "owner", "hand") for i in (2, 3)], project.classes
    )
    mark_duplicates(project)
    assert [sample.name for sample in read_samples(project)] == ["b.jpg", "c.jpg"]

import shutil
import sqlite3

import pytest

from datatools.boxes import Boxes
from datatools.errors import ProjectError, SkyloopError
from datatools.store.classes import add_class, drop_class, rename_class
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.samples import read_samples
from datatools.store.snapshots import open_snapshot, take_snapshot
from pipelines.ingest.add import add
from pipelines.ingest.options import AddOptions
from tests.making import photo, save

DRONE, BIRD = Boxes([1, 2, 30, 40], [0]), Boxes([5, 5, 9, 9], [1])


@pytest.fixture
def photos(project, tmp_path):
    for index, name in enumerate("abc"):
        save(tmp_path / "in" / f"{name}.jpg", photo(index))
    add(project, [tmp_path / "in"], AddOptions(split="train"))
    return project


def state(project, label, *more):
    add_labels(project, [label, *more], project.classes)
    return next(read_samples(project)).boxes


def test_a_machine_never_overrides_a_person(photos):
    assert state(photos, Label(1, BIRD, "model", "run", "model", "proposed")) is None
    assert state(photos, Label(1, DRONE, "human", "owner", "hand")) == DRONE
    assert (
        state(photos, Label(1, BIRD, "model", "run", "model", "accepted"), Label(1, BIRD, "imported", "a.csv", "file"))
        == DRONE
    )


def test_withdrawing_brings_the_earlier_truth_back_and_erases_nothing(photos):
    state(photos, Label(1, BIRD, "imported", "a.csv", "file"), Label(1, DRONE, "human", "owner", "hand"))
    assert state(photos, Label(1, None, "human", "owner", "hand")) == BIRD
    assert photos.value("SELECT count(*) FROM boxes") == 2
    for statement in ("DELETE FROM boxes", "UPDATE revisions SET author = 'x'"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            photos.db.execute(statement)


def test_unlabelled_empty_and_class_only_are_three_states(photos):
    add_labels(
        photos,
        [Label(2, Boxes(), "human", "owner", "hand"), Label(3, None, "imported", "list", "file", class_id=1)],
        photos.classes,
    )
    assert [sample.label_state for sample in read_samples(photos)] == ["unlabelled", "empty", "class_only"]


def test_a_snapshot_keeps_its_labels_and_classes(photos):
    state(photos, Label(1, DRONE, "human", "owner", "hand"))
    first = take_snapshot(photos).name
    assert take_snapshot(photos).name == first
    state(photos, Label(1, BIRD, "human", "owner", "hand"))
    rename_class(photos, "drone", "uav")
    assert take_snapshot(photos).name != first
    frozen = open_snapshot(photos, first)
    assert (frozen.classes, [sample.boxes for sample in frozen.samples()]) == (("drone", "bird"), [DRONE])


def test_only_accepted_proposals_are_trained_on(photos):
    state(
        photos, Label(1, BIRD, "model", "run", "model", "proposed"), Label(2, BIRD, "model", "run", "model", "accepted")
    )
    assert [sample.id for sample in take_snapshot(photos).samples()] == [2]


def test_classes_are_merged_dropped_and_brought_back(photos):
    both = Boxes.concatenate([DRONE, BIRD])
    state(photos, Label(1, both, "human", "owner", "hand"))
    rename_class(photos, "BIRD", "drone")
    assert (photos.classes, next(read_samples(photos)).boxes.class_id.tolist()) == (("drone",), [0, 0])
    add_class(photos, "bird")
    drop_class(photos, "drone")
    assert (photos.classes, next(read_samples(photos)).boxes) == (("bird",), BIRD.replace(class_id=[0]))
    add_class(photos, "drone")
    assert next(read_samples(photos)).boxes == both


def test_a_former_name_still_finds_its_class(photos):
    rename_class(photos, "drone", "uav")
    add_labels(photos, [Label(1, DRONE, "imported", "old.csv", "file")], ["Drone"])
    assert (photos.classes, next(read_samples(photos)).boxes) == (("uav", "bird"), DRONE)


def test_a_project_can_be_moved(photos, tmp_path):
    photos.close()
    moved = Project(shutil.move(photos.root, tmp_path / "elsewhere"))
    assert [sample.path.is_file() for sample in read_samples(moved)] == [True] * 3
    assert moved.value("PRAGMA journal_mode") == "wal"
    assert Project.find(moved.images_folder).root == moved.root


def test_a_newer_schema_is_refused(project):
    project.db.execute("PRAGMA user_version = 99")
    with pytest.raises(ProjectError, match=r"99.*Upgrade"):
        Project(project.root)


def test_init_again_changes_nothing_and_other_classes_are_refused(photos):
    assert len(list(read_samples(Project.create(photos.root, ["drone", "bird"])))) == 3
    with pytest.raises(SkyloopError, match="already here"):
        Project.create(photos.root, ["cat"])


def test_a_region_to_ignore_outlives_a_dropped_class(photos):
    state(photos, Label(1, DRONE.replace(ignore=[True]), "human", "owner", "hand"))
    drop_class(photos, "drone")
    assert next(read_samples(photos)).boxes.ignored.tolist() == [True]

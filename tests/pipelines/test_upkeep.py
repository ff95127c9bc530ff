import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datatools.boxes import Boxes
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.rollback import roll_back
from datatools.store.samples import read_samples
from datatools.store.snapshots import take_snapshot
from pipelines.ingest.add import add
from pipelines.status import status
from tests.making import flight, photo, save


@pytest.fixture
def flights(project, tmp_path, skyloop):
    flight(tmp_path / "in" / "labelled.mp4", 1)
    flight(tmp_path / "in" / "bare.mp4", 2, label=None)
    skyloop(project, "add", tmp_path / "in", "--every", 10, "--split", "train")
    return project


def images(project):
    return len(list(project.images_folder.glob("*/*")))


def test_reclaim_frees_only_what_never_had_a_label(flights, tmp_path, skyloop):
    before = skyloop(flights, "list", "--json").json
    save(flights.images_folder / "00" / ".partial-1.jpg", b"x")
    for name in ("labelled.mp4", "bare.mp4"):
        skyloop(flights, "remove", name)
    with flights.images_lock().read_lock():
        assert "another command" in skyloop(flights, "reclaim", status=1).err
    assert (skyloop(flights, "reclaim", "--json").json["files"], images(flights), status(flights)["samples"]) == (
        4,
        3,
        0,
    )
    skyloop(flights, "check")
    assert "back 3" in skyloop(flights, "remove", "labelled.mp4", "--undo").out
    assert "back 0" in skyloop(flights, "remove", "bare.mp4", "--undo").out
    skyloop(flights, "add", tmp_path / "in" / "bare.mp4", "--every", 10)
    assert (skyloop(flights, "list", "--json").json, images(flights)) == (before, 6)


def test_a_backup_opens_like_the_project_and_never_replaces_anything(flights, tmp_path, skyloop):
    skyloop(flights, "backup", tmp_path / "copy")
    skyloop("-C", tmp_path / "copy", "check")
    with closing(Project(tmp_path / "copy")) as copy:
        assert [s.boxes for s in read_samples(copy)] == [s.boxes for s in read_samples(flights)]
    assert "never replaces" in skyloop(flights, "backup", tmp_path / "copy", status=1).err
    assert "inside the project" in skyloop(flights, "backup", flights.root / "copy", status=1).err


statements = st.lists(
    st.tuples(st.integers(1, 2), st.integers(-1, 3), st.sampled_from(["human a", "human b", "imported c"])), max_size=6
)


@settings(max_examples=25)
@given(statements, statements)
def test_a_rollback_restores_the_truth_and_can_be_undone(tmp_path_factory, earlier, later):
    folder = tmp_path_factory.mktemp("rollback")
    project = Project.create(folder / "p", ["drone"])
    add(project, [save(folder / f"{name}.jpg", photo(seed)) for seed, name in enumerate("ab")])

    def say(rows):
        for key, count, who in rows:
            boxes = Boxes([[0, 0, 5 + i, 5] for i in range(count)], [0] * count) if count >= 0 else None
            add_labels(project, [Label(key, boxes, *who.split(), who)], ["drone"])
        truth = [sample.boxes for sample in read_samples(project)]
        assert status(project)["boxes"]["drone"] == sum(len(boxes or ()) for boxes in truth)
        return truth

    then, snapshot, now = say(earlier), take_snapshot(project).name, say(later)
    _, undo = roll_back(project, snapshot)
    assert say([]) == then
    assert roll_back(project, snapshot)[0] == 0
    roll_back(project, undo)
    assert say([]) == now
    project.close()


def test_a_project_of_schema_1_opens_whole_and_is_backed_up_first(tmp_path, skyloop):
    """The fixture holds what Skyloop at schema 1 wrote and printed."""
    old = json.loads(Path(__file__).with_name("schema_1.json").read_text())
    for name, data in old["files"].items():
        save(tmp_path / name, bytes.fromhex(data))
    with closing(sqlite3.connect(tmp_path / "catalog.sqlite")) as db:
        db.executescript("\n".join([*old["catalog"], "PRAGMA user_version = 1;"]))
    assert [row | {"path": None} for row in skyloop("-C", tmp_path, "list", "--json").json] == old["list"]
    assert skyloop("-C", tmp_path, "status", "--json").json | {"project": None} == old["status"]
    skyloop("-C", tmp_path, "check")
    assert skyloop("-C", tmp_path, "rollback", old["snapshot"], "--json").json["changed"] == 1
    with closing(sqlite3.connect(tmp_path / "catalog.v1.backup")) as db:
        assert db.execute(
            "SELECT user_version, (SELECT count(*) FROM samples) FROM pragma_user_version"
        ).fetchone() == (1, 3)


def test_a_pipeline_reruns_only_what_is_out_of_date(project, tmp_path, skyloop):
    def ran():
        return [line.split()[1] for line in skyloop(project, "run").err.splitlines() if line.startswith("Running:")]

    assert "no steps" in skyloop(project, "run", status=1).err
    save(
        project.root / "skyloop.toml", '[pipeline]\nsteps = ["add ../in --every 10 --split train", "export coco out"]\n'
    )
    flight(tmp_path / "in" / "a.mp4")
    assert (ran(), ran()) == (["add", "export"], [])
    flight(tmp_path / "in" / "b.mp4", 1)
    assert ran() == ["add", "export"]
    skyloop(project, "exclude", 1)
    assert ran() == ["export"]
    (project.root / "out" / "train" / "annotations.json").unlink()
    assert (ran(), ran()) == (["export"], [])

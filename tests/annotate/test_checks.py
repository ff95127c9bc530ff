import pytest

from annotate.checks.suspects import find_suspects
from datatools.boxes import Boxes
from datatools.store.labels import Label, add_labels
from datatools.store.samples import read_samples
from train.runs import open_run


def frames_of(project, source):
    return [sample for sample in read_samples(project) if sample.source == source]


def relabel(project, changes):
    add_labels(
        project,
        [Label(sample_id, boxes, "imported", "test", "file") for sample_id, boxes in changes.items()],
        project.classes,
    )


def test_faults_along_a_track_show_without_a_model(trained):
    assert find_suspects(trained, None) == []
    frames = frames_of(trained, "synthetic_01.mp4")
    jump, gap, flip = frames[3], frames[7], frames[11]
    relabel(
        trained,
        {
            jump.id: jump.boxes.replace(xyxy=jump.boxes.xyxy + 70),
            gap.id: Boxes(),
            flip.id: flip.boxes.replace(class_id=[1]),
        },
    )
    assert {(s.sample_id, s.kind) for s in find_suspects(trained, None)[:3]} == {
        (jump.id, "jump"),
        (gap.id, "gap"),
        (flip.id, "wrong class"),
    }


@pytest.mark.parametrize("kind", ["missing", "misplaced", "wrong class"])
def test_a_model_finds_a_fault_on_a_frame_without_neighbours(trained, kind):
    first = frames_of(trained, "synthetic_04.mp4")[0]
    faults = {
        "missing": Boxes(),
        "misplaced": first.boxes.replace(xyxy=first.boxes.xyxy + 30),
        "wrong class": first.boxes.replace(class_id=[1]),
    }
    relabel(trained, {first.id: faults[kind]})
    assert (first.id, kind) in [(s.sample_id, s.kind) for s in find_suspects(trained, open_run(trained))[:3]]


def test_a_whole_videos_shift_is_one_finding_and_fails_nothing(trained, skyloop):
    frames = frames_of(trained, "synthetic_02.mp4")
    relabel(trained, {sample.id: frames[max(index - 1, 0)].boxes for index, sample in enumerate(frames)})
    (found,) = (s for s in skyloop(trained, "check", "--json").json["suspects"] if s["name"].startswith("synthetic_02"))
    assert (found["kind"], found["detail"]) == ("shifted", "the labels of synthetic_02.mp4 run about 6 frames late")


def test_check_fails_on_a_changed_or_missing_image(trained, skyloop):
    first, second, *_ = read_samples(trained)
    first.path.unlink()
    second.path.write_bytes(b"x")
    out = skyloop(trained, "check", status=1).out
    assert f"{first.path} is missing" in out
    assert f"{second.path} has been changed" in out

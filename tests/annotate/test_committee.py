from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from annotate.committee import rasch
from annotate.committee.bound import find_bound
from annotate.committee.contour import contour_code, outline
from annotate.committee.members import ABSTAIN, first_round, judging_round, majority, member_samples
from annotate.committee.one_model import OneModel, without_own_group
from datatools.store.snapshots import take_snapshot
from pipelines.demo.clips import render_clip
from tests.making import save


def blob(seed):
    rng, angle = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 400, endpoint=False)
    radius = 1 + sum(rng.uniform(0.05, 0.15) * np.cos(k * angle + rng.uniform(0, 7)) for k in range(1, 6))
    return radius * np.exp(1j * angle)


def as_points(z):
    return np.stack([z.real, z.imag], axis=1)


def drawn(z):
    return cv2.fillPoly(np.zeros((200, 200, 3), np.uint8), [as_points(z).round().astype(np.int32)], (255, 255, 255))


@given(
    st.integers(0, 999),
    st.floats(0, 7),
    st.floats(0.01, 100),
    st.complex_numbers(max_magnitude=1000),
    st.integers(0, 399),
)
def test_place_turn_size_and_starting_point_drop_out_of_the_contour_code(seed, turn, scale, shift, start):
    code = contour_code(as_points(blob(seed)))
    assert np.array_equal(code, contour_code(as_points(np.roll(blob(seed), start) * scale * np.exp(1j * turn) + shift)))
    assert np.abs(code - contour_code(as_points(blob(seed + 1)))).sum() > 4


def test_a_stroke_is_one_column_and_dark_on_light_is_the_same_shape():
    assert np.array_equal(np.flatnonzero(contour_code(np.array([[0.0, 0], [3, 4]]))), np.arange(8, 256, 16))
    image = drawn(blob(0) * 50 + 100 + 100j)
    assert np.array_equal(outline(image), outline(255 - image))


@given(st.integers(1, 600), st.integers(3, 40))
def test_no_two_members_share_more_than_a_fifth(count, members):
    samples = member_samples(np.arange(count) % 3, members, np.random.default_rng(0))
    assert all(5 * len(set(a) & set(b)) <= min(len(a), len(b)) for a, b in combinations(samples, 2))
    assert all(len(rows) >= 5 * (count // max(members, 23)) for rows in samples)


def test_the_two_rounds_and_the_majority_by_hand():
    beliefs = np.array([[0.95, 0.05, 0], *[[0.5, 0.3, 0.2]] * 4])[:, None]
    judged = np.array([[1, 0, 0], [0.92, 0, 0.99], [0.91, 0, 0], [0.5, 0.99, 0], [0.5, 0, 0]])[:, None]
    votes = first_round(beliefs, 0.9)
    assert judging_round(votes, judged, 0.9).ravel().tolist() == [0, 0, 0, ABSTAIN, ABSTAIN]
    assert [
        majority(v, 3)[0] for v in (votes, judging_round(votes, judged, 0.9), judging_round(votes, judged, 0.915))
    ] == [ABSTAIN, 0, ABSTAIN]


def test_the_bound_holds_on_new_recordings_and_says_what_it_lacks():
    def draw(rng, recordings):
        firmness = (rng.random(recordings).repeat(10) + 0.1 * rng.random(10 * recordings)) / 1.1
        return firmness, rng.random(recordings).repeat(10) < 0.4 * (1 - firmness) ** 2, np.arange(recordings).repeat(10)

    rng = np.random.default_rng(0)
    firmness, wrong, _ = draw(rng, 20_000)
    levels = [find_bound(*draw(rng, 300), 0.05).level for _ in range(50)]
    assert 0.03 < np.mean([wrong[firmness >= level].mean() for level in levels]) <= 0.05
    few = find_bound(np.ones(30), np.zeros(30, bool), np.arange(30), 0.02)
    assert (few.answered, few.needed) == (0, 19)
    assert find_bound(np.ones(500), np.zeros(500, bool), np.zeros(500), 0.02).needed


def test_one_model_parts_what_no_line_can_and_has_no_opinion_far_away():
    inputs = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    model = OneModel.fit(inputs, (inputs.prod(axis=1) > 0).astype(int), 2)
    answers, firmness = model.answer(np.array([[1, 1], [-1, -1], [1, -1], [40, 40]]))
    assert answers[:3].tolist() == [1, 1, 0]
    assert firmness[3] < 0.01 < 0.4 < firmness[:3].min()


def test_leaving_a_group_out_equals_fitting_without_it():
    rng, groups = np.random.default_rng(0), np.arange(300) % 30
    inputs, class_ids = rng.normal(size=(300, 8)), rng.integers(3, size=300)
    # Opposite unit vectors keep the centre and the scale the same, whichever is left out.
    inputs = np.r_[inputs, -inputs] / np.linalg.norm(np.r_[inputs, inputs], axis=1, keepdims=True)
    groups, class_ids = np.tile(groups, 2), np.tile(class_ids, 2)
    answers, firmness = without_own_group(inputs, class_ids, groups, groups == 7)
    direct = OneModel.fit(inputs[groups != 7], class_ids[groups != 7], 3).answer(inputs[groups == 7])
    assert np.array_equal(answers[groups == 7], direct[0])
    assert firmness[groups == 7] == pytest.approx(direct[1])


def test_rasch_abilities_are_recovered():
    rng, ability = np.random.default_rng(0), np.linspace(-1, 2, 21)
    solved = rng.random((21, 3000)) < expit(ability[:, None] - rng.normal(size=3000))
    assert rasch.estimate(solved)[0] == pytest.approx(ability, abs=0.25)


@pytest.mark.parametrize(("ability", "members", "chance"), [(0, 11, 0.95), (2, 3, 0.5), (-1, 40, 0.99)])
def test_the_hardest_task_is_solved_as_often_as_the_theorem_says(ability, members, chance):
    difficulty = rasch.hardest_task(ability, members, chance)
    solved = np.random.default_rng(0).random((members, 50_000)) < expit(ability - difficulty)
    assert solved.any(axis=0).mean() == pytest.approx(chance, abs=0.006)
    assert rasch.members_needed(ability, difficulty, chance) == members


@pytest.mark.parametrize(("delta", "vanishes"), [(0.6, True), (1.2, False)])
def test_wrong_answers_vanish_with_more_members_only_within_ln_2(delta, vanishes):
    def worst_share_wrong(members):
        """The worst case in the band: quick to answer, slow to be right, and all wrong alike."""
        rng, shares = np.random.default_rng(0), []
        for difficulty in np.linspace(-2, 2, 9):
            luck = rng.random((2, members, 300))
            votes, opinions = np.select(
                [luck < expit(-delta - difficulty), luck < expit(delta - difficulty)], [0, 1], ABSTAIN
            )
            verdict = majority(judging_round(votes, (opinions[..., None] == np.arange(2)) * 1.0, 0.5), 2)
            shares.append((verdict == 1).mean())
        return max(shares)

    few, some, many = map(worst_share_wrong, (11, 101, 1001))
    assert (few > some > many == 0) if vanishes else (few < many == 1)


def test_a_committee_on_contours_answers_rightly_or_abstains(project, tmp_path, skyloop):
    rng = np.random.default_rng(0)
    for folder, count in (("fit", 40), ("ask", 10), ("few", 4)):
        for seed in range(3):
            for number in range(count):
                z = blob(seed) * rng.uniform(40, 60) * np.exp(1j * rng.uniform(0, 7)) + 100 + 100j
                save(tmp_path / folder / f"kind{seed}" / f"{number}.png", drawn(z))
    skyloop(project, "committee", "fit", tmp_path / "fit", "--input", "contour", "--judge", "committee")
    save(tmp_path / "ask" / "other" / "0.png", np.zeros((9, 9), np.uint8))
    rows = skyloop(project, "committee", "classify", tmp_path / "ask", "--json").json
    assert all(row["label"] in (None, row["path"].split("/")[-2]) for row in rows)
    assert sum(row["label"] is not None for row in rows) >= 24
    fitted = skyloop(project, "committee", "fit", tmp_path / "fit", "--input", "contour", "--json").json
    assert fitted["answered"] == max(bound["answered"] for bound in fitted["compared"].values())
    assert "needs at least" in skyloop(project, "committee", "fit", tmp_path / "few", "--input", "contour").err
    assert {row["label"] for row in skyloop(project, "committee", "classify", tmp_path / "ask", "--json").json} == {
        None
    }


def test_boxes_are_accepted_only_where_unseen_labels_support_the_bound(
    trained, footage, tmp_path, skyloop, monkeypatch
):
    monkeypatch.setattr("pipelines.prelabel.by_committee._MISPLACED_EXAMPLES", 30)
    trained.db.execute("UPDATE samples SET status = 'excluded' WHERE frame % 30")
    skyloop(trained, "add", footage / "flights" / "synthetic_unlabelled.mp4", "--every", 10, "--split", "train")
    command = trained, "prelabel", "--with", "committee", "--max-error", 0.2, "--no-push", "--json"
    result = skyloop(*command)
    assert result.json["accepted"] == 0
    assert "needs at least" in result.err

    for seed in range(6):
        render_clip(tmp_path / "more" / f"{seed}.mp4", ("drone", "bird"), 50 + seed, frames=20)
    skyloop(trained, "add", tmp_path / "more", "--every", 7, "--split", "val")
    before = len(list(take_snapshot(trained).samples("train")))
    report = skyloop(*command).json
    assert report["accepted"] >= len(report["audit"]) == 3
    assert len(list(take_snapshot(trained).samples("train"))) == before + report["accepted"]
    assert not set(report["audit"]) & set(report["asks"])

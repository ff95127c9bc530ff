"""Score against hand-labelled frames. The clips' CSVs stand in for the person, and every frame looked up counts."""

import json
import os

import numpy as np

from annotate.selection import choose_next
from benchmarks.harness import DATA, ROOT, WORK, clips_project, linked_copy, skyloop
from benchmarks.proposing import unlabelled_clips
from converters.formats.frame_csv import read_frame_csv
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.samples import read_samples
from pipelines.prelabel.prelabel import prelabel

RANDOM, CHOSEN, TRACKED = "random choice", "Skyloop's choice", "Skyloop's choice, with tracking"
POINTS = [
    (TRACKED, 50),
    (TRACKED, 150),
    (CHOSEN, 50),
    (CHOSEN, 150),
    (CHOSEN, 500),
    (RANDOM, 50),
    (RANDOM, 150),
    (RANDOM, 500),
]
ALL = 4547


def _look_up(project, samples):
    labels = []
    for sample in samples:
        file = read_frame_csv((DATA / "clips" / "train" / sample.source).with_suffix(".csv"), project.classes)
        labels.append(
            Label(sample.id, file.boxes[file.rows_of(sample.frame)].clipped(*sample.size_wh), "imported", "CSV", "file")
        )
    add_labels(project, labels, project.classes)


def _labelled(way, count):
    """The `train` benchmark's project with only `count` train frames labelled. Validation comes out of those."""
    if count == ALL:
        return linked_copy(clips_project(), "effort-all")
    if not (WORK / "effort-base" / "ready").exists():
        skyloop(
            unlabelled_clips("effort-base", "train", 10),
            "add",
            DATA / "clips" / "test",
            "--split",
            "test",
            "--every",
            30,
        )
        (WORK / "effort-base" / "ready").touch()
    project = Project(linked_copy(WORK / "effort-base", "effort"))
    pool = list(read_samples(project, split="train"))
    if way == RANDOM:
        _look_up(project, [pool[row] for row in np.random.default_rng(0).permutation(len(pool))[:count]])
    else:
        _look_up(project, choose_next(project, pool, count))
    if way == TRACKED:
        print(f"  {prelabel(project, 'track').accepted} tracked frames count", flush=True)
    return project.root


def _score(way, count, minutes):
    project = _labelled(way, count)
    steps = skyloop(project, "train", "--minutes", minutes, "--json").json["steps"]
    score = skyloop(project, "eval", "--json").json["ap50"]
    print(f"{way}, {count} frames, {minutes:g} minutes, {steps} steps: mAP50 {score:.3f}", flush=True)
    return score


def plot(scores, minutes):
    import matplotlib.pyplot as plt

    plt.switch_backend("svg")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "skyloop"})
    figure, axes = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for way, colour in ((TRACKED, "#d1342a"), (CHOSEN, "#2a6fd1"), (RANDOM, "#777777")):
        axes.plot(
            *zip(*sorted((count, s) for w, count, s in scores if w == way), strict=True), "o-", color=colour, label=way
        )
    full = next(score for _, count, score in scores if count == ALL)
    axes.axhline(0.95 * full, color="black", linestyle=":", linewidth=1, label="95% of what all frames give")
    axes.set(xscale="log", xlabel="hand-labelled frames", ylabel=f"mAP50 after {minutes:g} min of training")
    axes.set_xticks([50, 150, 500, ALL], ["50", "150", "500", f"all {ALL:,}"])
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(ROOT / "docs" / "images" / "effort.svg", metadata={"Date": None, "Creator": None})


def effort():
    minutes = float(os.environ.get("MINUTES", 5))
    scores = [(way, count, _score(way, count, minutes)) for way, count in [*POINTS, (RANDOM, ALL)]]
    (WORK / "effort.json").write_text(json.dumps(scores))
    plot(scores, minutes)


def headline():
    _score(TRACKED, 150, 5)

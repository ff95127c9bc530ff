"""The gallery on unseen classes, and the committee on silhouettes and on objects cut from the clips."""

import time
from itertools import product

import cv2
import numpy as np

from annotate.committee import members as voting
from annotate.committee import rasch
from annotate.committee.contour import contour_code, outline
from annotate.examples import columns, crops, current_boxes, folder_examples
from benchmarks.evaluating import with_a_run
from benchmarks.harness import DATA, clips_project, fresh, new_project, skyloop
from datatools.boxes import iou
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.samples import read_samples
from train.embeddings.embedder import DEFAULT_BACKBONE, Embedder, backbone_file


def gallery():
    print(skyloop(None, "gallery", "table", *(DATA / name for name in ("coil20", "parts", "silhouettes"))).out)


def gallery_speed():
    project = new_project("gallery")
    skyloop(project, "gallery", "add", *sorted(min(folder.glob("*.png")) for folder in (DATA / "coil20").glob("obj*")))
    took = skyloop(project, "gallery", "match", DATA / "coil20", "--json")
    right = [row["label"] in row["path"] for row in took.json if row["distance"] > 0.01]
    print(
        f"coil20 from one view of each of its 20 classes: {np.mean(right):.3f}; "
        f"{1000 * took.seconds / len(took.json):.1f} ms an image, whole command"
    )
    embed, crop, seconds = Embedder(backbone_file(DEFAULT_BACKBONE)), np.zeros((60, 80, 3), np.uint8), []
    for _ in range(50):
        began = time.perf_counter()
        embed([crop])
        seconds.append(time.perf_counter() - began)
    print(f"One crop by itself: {1000 * np.median(seconds):.1f} ms")


def committee():
    source, project = Project(clips_project()), new_project("committee")
    splits, cut = dict(source.db.execute("SELECT id, split FROM samples")), fresh("objects")
    boxes = list(current_boxes(source, proposals=False))
    for box, crop in zip(boxes, crops(boxes), strict=True):
        (folder := cut / splits[box.sample_id] / box.label).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"{box.name.rpartition('_')[0]}_{box.box_id}.png"), crop)
    fit = skyloop(project, "committee", "fit", cut / "train", "--json")
    print(f"Fitting: {fit}; {fit.json}")
    rows = skyloop(project, "committee", "classify", cut / "test", "--json").json
    right = [f"/{row['label']}/" in row["path"] for row in rows if row["label"]]
    print(
        f"{fit.json['judge']}, {len(rows)} test objects: answers {len(right) / len(rows):.1%}, "
        f"of which {1 - np.mean(right):.1%} are wrong"
    )


def vouching():
    """Two thirds of the test clips become validation clips. The rest lose their labels, and are prelabelled."""
    project = Project(with_a_run("vouching"))
    project.db.execute("UPDATE samples SET split = iif(source_id % 3, 'val', 'train') WHERE split = 'test'")
    project.db.execute("UPDATE samples SET status = 'excluded' WHERE frame % 30")
    first = project.value("SELECT min(id) FROM samples WHERE split = 'val'")
    hidden = {s.id: s.boxes for s in read_samples(project, split="train") if s.id >= first}
    add_labels(project, [Label(key, None, "imported", "CSV", "file") for key in hidden], ())
    for bound in (0.02, 0.2):
        report = skyloop(
            project.root, "prelabel", "--with", "committee", "--max-error", bound, "--no-push", "--json"
        ).json
        taken = [s for s in read_samples(project, ids=hidden.keys() - set(report["asks"]), proposals=True) if s.boxes]
        right = [
            ((iou(xyxy, hidden[s.id].xyxy) >= 0.5) & (hidden[s.id].class_id == key)).any()
            for s in taken
            for xyxy, key in zip(s.boxes.xyxy, s.boxes.class_id, strict=True)
        ]
        print(
            f"At {bound:.0%}: {len(taken)} of {len(hidden)} frames, "
            f"{len(right) - sum(right)} of {len(right)} boxes wrong. {report['rule']}"
        )
    fresh("vouching")


def _noisy_code(points, noise, rng):
    """Forty points of the outline, each moved by `noise` times the shape's length."""
    some = points[
        (np.linspace(0, len(points), 40, endpoint=False).astype(int) + rng.integers(len(points))) % len(points)
    ]
    return contour_code(some + rng.normal(0, noise * np.ptp(points, axis=0).max(), some.shape))


def contours():
    """Ten draws of four silhouettes. Each member learns from a share of some noisy copies, and all judge new ones."""
    examples, rng = folder_examples(DATA / "silhouettes"), np.random.default_rng(0)
    labels = columns(examples)[0]
    draws = [
        [rng.choice(np.flatnonzero(labels == name)) for name in rng.choice(np.unique(labels), 4, replace=False)]
        for _ in range(10)
    ]
    shapes = [[outline(image) for image in crops(examples[row] for row in rows)] for rows in draws]
    for copies, noise in product((28, 92), (0.015, 0.03, 0.06)):
        shares, solved = [], []
        for four in shapes:
            learn, asked = np.arange(copies) % 4, np.arange(200) % 4
            inputs, queries = (
                np.array([_noisy_code(four[key], noise, rng) for key in keys]) for keys in (learn, asked)
            )
            beliefs, judged = voting.Members.fit(inputs, learn, 4).beliefs(queries)
            votes, forced = voting.first_round(beliefs, 0.8), beliefs.argmax(axis=2)
            answers = (
                forced,
                votes,
                voting.majority(forced, 4),
                voting.majority(voting.judging_round(votes, judged, 0.8), 4),
            )
            shares.append([[(a == asked).mean(), ((a != asked) & (a >= 0)).mean(), (a < 0).mean()] for a in answers])
            solved.append(forced == asked)
        names = "one member, forced", "one member", "plain vote", "committee"
        print(
            f"{copies} copies, noise {noise}, right / wrong / abstained: "
            + "; ".join(
                f"{name} {' / '.join(f'{v:.3f}' for v in row)}"
                for name, row in zip(names, np.mean(shares, axis=0), strict=True)
            )
        )
        print(f"  {rasch.summary(np.hstack(solved))}")

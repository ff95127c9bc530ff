"""Filling frames from keyframes, beside interpolation and CSRT."""

import json

import numpy as np

from benchmarks import peers
from benchmarks.harness import DATA, WORK, fresh, joined_clips, skyloop, timed
from converters.formats.frame_csv import read_frame_csv, write_frame_csv
from datatools.boxes import Boxes, iou, xywh_to_xyxy

_CSRT = """
import json, sys, cv2
video, keys, rows = cv2.VideoCapture(sys.argv[1]), json.loads(sys.argv[2]), []
while (frame := video.read()[1]) is not None:
    if box := keys.get(str(len(rows))):
        tracker = cv2.TrackerCSRT_create()
        tracker.init(frame, [round(value) for value in box])
    rows.append(box or (tracker.update(frame)[1] if len(rows) > min(map(int, keys)) else [0] * 4))
print(json.dumps(rows))
"""


def one_object_clips(split):
    """Each clip with its labels, and the rows that are given: every 90th frame and the last."""
    for video in sorted((DATA / "clips" / split).glob("*.mp4")):
        labels = read_frame_csv(video.with_suffix(".csv"))
        if len(labels.frame) == len(labels.frames):
            given = labels.frame % 90 == 0
            given[[0, -1]] = True
            yield video, labels, given


def _ours(video, labels, given):
    rows = [(labels.frame[row], labels.boxes[[row]], ["human"]) for row in np.flatnonzero(given)]
    write_frame_csv(WORK / "track" / "keys.csv", labels.classes, rows)
    took = skyloop(
        None, "track", video, "--keys", WORK / "track" / "keys.csv", "--out", WORK / "track" / "all.csv", "--json"
    )
    found = read_frame_csv(WORK / "track" / "all.csv")
    boxes = [found.boxes[found.rows_of(frame)] for frame in labels.frame[~given]]
    overlap = [iou(xyxy, b.xyxy).max(initial=0) for xyxy, b in zip(labels.boxes.xyxy[~given], boxes, strict=True)]
    return np.array(overlap) >= 0.5, np.array([b.scores.max(initial=0) >= 0.5 for b in boxes]), took


def track():
    fresh("track").mkdir()
    results = {"every 90th frame": [], "the first box": []}
    line, peer, seconds = [], [], np.zeros(3)
    for number, (video, labels, given) in enumerate(one_object_clips("test")):
        results["every 90th frame"].append(ours := _ours(video, labels, given))
        results["the first box"].append(_ours(video, labels, np.arange(len(given)) == 0))
        frames, truth = labels.frame[~given], labels.boxes.xyxy[~given]
        straight = [np.interp(frames, labels.frame[given], column) for column in labels.boxes.xyxy[given].T]
        line.append(iou(np.stack(straight, 1), truth) >= 0.5)
        if number % 6 == 0:
            keys = dict(zip(labels.frame[given].tolist(), labels.boxes.xywh[given].tolist(), strict=True))
            took = timed(peers.python("csrt"), "-c", _CSRT, video, json.dumps(keys))
            peer.append((iou(xywh_to_xyxy(took.json)[frames], truth) >= 0.5, ours[0]))
            seconds += len(took.json), took.seconds, ours[2].seconds
    for title, rows in results.items():
        hit, sure = (np.concatenate(column) for column in list(zip(*rows, strict=True))[:2])
        print(
            f"From {title}, {len(rows)} clips: {hit.mean():.1%} at IoU 0.5; sure of {sure.mean():.1%}, "
            f"of which {hit[sure].mean():.1%} are right"
        )
    print(f"Interpolation: {np.concatenate(line).mean():.1%}")
    theirs, ours = (np.concatenate(column).mean() for column in zip(*peer, strict=True))
    print(
        f"Every sixth clip, whole commands: Skyloop {ours:.1%} at {seconds[0] / seconds[2]:.0f} fps; "
        f"CSRT {theirs:.1%} at {seconds[0] / seconds[1]:.0f} fps; {seconds[1] / seconds[2]:.1f}x"
    )
    box = Boxes([900, 500, 1000, 560], [0])
    write_frame_csv(WORK / "track" / "keys.csv", ["drone"], [(frame, box, ["human"]) for frame in (0, 1200)])
    took = skyloop(
        None,
        "track",
        joined_clips("1080p.mp4", "1920:1080"),
        "--keys",
        WORK / "track" / "keys.csv",
        "--out",
        WORK / "track" / "all.csv",
    )
    print(f"1080p, 1,200 frames between two keyframes: {took}")

"""Choosing frames, its speed, and finding copies."""

import cv2
import numpy as np

from benchmarks import peers
from benchmarks.harness import DATA, WORK, fresh, joined_clips, new_project, skyloop, timed, versus
from converters.formats.frame_csv import read_frame_csv
from datatools.boxes import iou
from datatools.video import VideoReader, VideoWriter


def _coverage(title, folder, labels):
    """`labels` maps each video's name to its boxes' frames and corners."""
    project = new_project("dedup")
    report = skyloop(project, "add", folder, "--json")
    kept = {name: [] for name in labels}
    for sample in skyloop(project, "list", "--json").json:
        kept[sample["source"]].append(sample["frame"])

    def covered(frames_of):
        parts = [
            iou(xyxy[:, None], xyxy[np.isin(frame, frames_of(name))]).max(axis=1, initial=0) >= 0.5
            for name, (frame, xyxy) in labels.items()
        ]
        return np.concatenate(parts).mean()

    steps = "; ".join(f"every {step}th {covered(lambda _, step=step: range(0, 9999, step)):.1%}" for step in (7, 10))
    print(
        f"{title}: kept {report.json['added'] / report.json['seen']:.1%}, "
        f"coverage {covered(kept.get):.1%} ({steps}); {report}",
        flush=True,
    )


def _hand_held(source, target, frame, xyxy):
    """A window that pans and shakes over the clip. Returns the boxes that stay in view."""
    rng, offsets = np.random.default_rng(0), []
    with VideoReader(source) as video, VideoWriter(target, video.fps) as writer:
        for picture in video:
            x, y = np.array([60 + 55 * np.sin(picture.index / 50), 40 + 30 * np.sin(picture.index / 37)]) + rng.normal(
                0, 0.7, 2
            )
            offsets.append((x, y, x, y))
            writer.write(cv2.warpAffine(picture.bgr(), np.array([[1, 0, -x], [0, 1, -y]]), (512, 416)))
    moved = xyxy - np.array(offsets)[frame]
    inside = (moved >= 0).all(axis=1) & (moved[:, 2:] <= (512, 416)).all(axis=1)
    return frame[inside], moved[inside]


def dedup():
    for title, folder, step in (
        ("test clips", "test", 1),
        ("thermal clips", "thermal", 1),
        ("moving camera", "test", 6),
    ):
        bare, labels = fresh("bare"), {}
        bare.mkdir()
        for path in sorted((DATA / "clips" / folder).glob("*.mp4"))[::step]:
            rows = read_frame_csv(path.with_suffix(".csv"))
            labels[path.name] = rows.frame, rows.boxes.xyxy
            if step == 1:
                (bare / path.name).symlink_to(path)
            else:
                labels[path.name] = _hand_held(path, bare / path.name, *labels[path.name])
        _coverage(title, bare, labels)


def ingest():
    video = joined_clips("1080p.mp4", "1920:1080")
    decoding = timed("ffmpeg", "-i", video, "-f", "null", "-")
    ours = skyloop(new_project("ingest"), "add", video, "--json")
    print(
        f"1080p: kept {ours.json['added']} of {ours.json['seen']} in {ours}; decoding alone {decoding}; "
        f"{ours.seconds / decoding.seconds:.2f} of its time",
        flush=True,
    )
    stored = sum(path.stat().st_size for path in (WORK / "ingest" / "images").glob("*/*"))
    print(f"A stored frame takes {stored / ours.json['added'] / 1000:.0f} kB")
    fresh("frames").mkdir()
    to_jpeg = timed("ffmpeg", "-i", video, "-q:v", 2, WORK / "frames" / "%05d.jpg")
    script = (
        "from imagededup.methods import PHash; "
        f"PHash(verbose=False).find_duplicates_to_remove(image_dir='{WORK / 'frames'}')"
    )
    hashing = timed(peers.python("vision"), "-c", script)
    versus(
        "1080p",
        ours,
        "ffmpeg to JPEG, then imagededup",
        type(ours)(to_jpeg.seconds + hashing.seconds, hashing.megabytes, ""),
    )
    short = joined_clips("4k.mp4", "3840:2160", 1)
    timed("ffmpeg", "-y", "-stream_loop", 9, "-i", short, "-c", "copy", WORK / "4k-long.mp4")
    for path in (short, WORK / "4k-long.mp4"):
        report = skyloop(new_project("ingest"), "add", path, "--json")
        print(f"4K, {report.json['seen']} frames: {report}", flush=True)


def _alter(image, kind, rng):
    if "mirrored" in kind:
        image = cv2.flip(image, 1)
    if "resized" in kind:
        scale = rng.uniform(0.5, 1.4)
        image = cv2.resize(
            image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        )
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 91))))[1].tobytes()


def copies():
    """Altered copies among originals that include many frames of one scene."""
    rng, folder, kinds = (
        np.random.default_rng(1),
        fresh("copies"),
        ("re-encoded", "resized", "mirrored", "mirrored, resized"),
    )
    folder.mkdir()
    originals = [cv2.imread(str(path)) for path in sorted((DATA / "formats" / "voc100" / "images").iterdir())]
    originals += [cv2.imread(str(path)) for path in sorted((DATA / "parts").rglob("*.jpg"))[::4]]
    for path in sorted((DATA / "clips" / "test").glob("*.mp4"))[::2]:
        rows, taken = read_frame_csv(path.with_suffix(".csv")), np.empty((0, 4))
        with VideoReader(path) as video:
            for frame in video:
                xyxy = rows.boxes.xyxy[rows.rows_of(frame.index)]
                if frame.index % 20 == 0 and len(xyxy) and iou(xyxy[0], taken).max(initial=0) < 0.3:
                    originals.append(frame.bgr())
                    taken = np.r_[taken, xyxy[:1]]
    for index, image in enumerate(originals):
        (folder / f"{index}").mkdir()
        cv2.imwrite(str(folder / f"{index}" / "original.jpg"), image)
        (folder / f"{index}" / "copy.jpg").write_bytes(_alter(image, kinds[index % 4], rng))
    project = new_project("copies-project")
    added = skyloop(project, "add", folder)
    pairs = [
        (row["name"].split("/")[0], row["copy_of"].split("/")[0]) for row in skyloop(project, "dedup", "--json").json
    ]
    right = {int(a) for a, b in pairs if a == b}
    by_kind = ", ".join(
        f"{kind} {np.mean([i in right for i in range(k, len(originals), 4)]):.1%}" for k, kind in enumerate(kinds)
    )
    print(
        f"{len(originals)} originals: precision {len(right) / len(pairs):.1%}, "
        f"recall {len(right) / len(originals):.1%} ({by_kind}); add {added}"
    )

"""Attaching a video's per-frame labels to the frames that were kept."""

from pathlib import Path

import numpy as np

from converters.formats.frame_csv import TRUTH_ORIGINS, FrameLabels
from datatools.boxes import Boxes
from datatools.progress import log
from datatools.samples import Skip
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.tidy import tidy_boxes


def _compare_lengths(
    path: Path, labels: FrameLabels, frame_count: int | None, mode: str, size_wh: tuple[int, int]
) -> list[Skip]:
    if frame_count is None or not len(labels.frame):
        return []
    labelled = max(int(labels.frame[-1]), *labels.blank, 0) + 1
    counts = f"{path}: the labels run over {labelled} frames, and the video has {frame_count}."
    if labelled > frame_count:
        log.warning("%s Check that they belong together, and that frames count from 0.", counts)
        return [Skip(path.name, "box beyond the video's end", counts, int((labels.frame >= frame_count).sum()))]
    if labelled < frame_count and mode == "auto" and labels.is_dense:
        if labels.empty_among(np.array([labelled]), size_wh, frame_count)[0]:
            log.warning(
                "%s The rest count as empty; if nobody looked at them, add it with `--labels keyframes`.",
                counts,
            )
        else:
            log.warning("%s The rest stay unlabelled; add it with `--labels full` if they show nothing.", counts)
    return []


def attach_labels(
    project: Project, source_id: int, path: Path, labels: FrameLabels, mode: str
) -> tuple[int, list[Skip]]:
    """Label every stored frame of a source. Returns how many changed, and what was left out."""
    query = """SELECT s.id, frame, name, width, height FROM samples s JOIN images i ON i.id = image_id
               WHERE source_id = ? ORDER BY frame"""
    samples = project.db.execute(query, (source_id,)).fetchall()
    if not samples:
        return 0, []
    frames, size_wh = np.array([row[1] for row in samples]), samples[0][3:]
    frame_count = project.value("SELECT frame_count FROM sources WHERE id = ?", source_id)
    skips = _compare_lengths(path, labels, frame_count, mode, size_wh)
    empty = (
        labels.empty_among(frames, size_wh, frame_count)
        if mode == "auto"
        else np.isin(frames, list(labels.blank)) | (mode == "full")
    )
    if mode == "auto" and not labels.is_dense:
        log.info("%s: read as keyframes or a machine's output, so frames without a row stay unlabelled.", path)
        lost = np.setdiff1d(labels.frame[np.isin(labels.origin, TRUTH_ORIGINS)], frames)
        if len(lost):
            skips.append(Skip(path.name, "keyframe that was not sampled", "Add the video without --every.", len(lost)))

    statements = []
    for (sample_id, frame, name, *size), is_empty in zip(samples, empty, strict=True):
        rows = labels.rows_of(frame)
        boxes: Boxes | None = Boxes() if is_empty else None
        origins: list[str] = []
        if rows.stop > rows.start:
            boxes, usable = tidy_boxes(labels.boxes[rows], tuple(size), name, skips)
            origins = labels.origin[rows][usable].tolist()
        machine = next((origin for origin in origins if origin not in TRUTH_ORIGINS), None)
        # A machine's file has its own channel, so that it never replaces truth from an earlier file.
        if machine:
            statements.append(
                Label(sample_id, boxes, machine, path.name, "machine file", "proposed", box_origins=origins)
            )
        elif boxes is not None or labels.is_dense or mode == "keyframes":
            statements.append(Label(sample_id, boxes, "imported", path.name, "file", box_origins=origins))
    return len(add_labels(project, statements, labels.classes)), skips

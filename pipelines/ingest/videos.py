"""The catalog's half of adding videos: plan the jobs, and commit each video whole."""

import json
import threading
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from converters.formats.frame_csv import TRUTH_ORIGINS, FrameLabels, read_frame_csv
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.executor import cluster, core_count, map_shards
from datatools.files import content_hash
from datatools.progress import log, progress
from datatools.samples import Skip
from datatools.store.images import register_image
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.removal import restore_source
from datatools.store.sources import ensure_source, record_skips
from datatools.video import VideoReader
from pipelines.ingest.options import AddOptions, AddReport
from pipelines.ingest.video_frames import KeptFrame, VideoJob, VideoResult, read_video
from pipelines.ingest.video_labels import attach_labels

_SHORT_CLIP_BYTES = 40 * 2**20
# A decoder holds about twenty frames, so this many pixels in all keep the workers under a gigabyte.
_PIXELS_AT_ONCE = 3 * 3840 * 2160
_MAX_DECODER_THREADS = 8
_IDENTITY_BYTES = 2**20


@dataclass(frozen=True)
class _Plan:
    job: VideoJob
    identity: str
    settings: str
    done_before: bool
    label_path: Path | None
    labels: FrameLabels | None


def video_identity(path: Path) -> str:
    """A hash of the size and of sixteen spread-out megabytes, so that hours of video are not read twice."""
    size = path.stat().st_size
    if size <= 16 * _IDENTITY_BYTES:
        return content_hash(path)
    parts = [str(size).encode()]
    with path.open("rb") as file:
        for step in range(16):
            file.seek((size - _IDENTITY_BYTES) * step // 15)
            parts.append(file.read(_IDENTITY_BYTES))
    return content_hash(b"".join(parts))


def _plan(
    project: Project,
    path: Path,
    label_path: Path | None,
    labels: FrameLabels | None,
    options: AddOptions,
    threads: int,
) -> _Plan:
    keyframes: set[int] = set()
    if labels and len(labels.frame) and options.empty:
        raise InputError(
            label_path, "it has boxes, but --empty says that the video shows nothing", "Drop one of the two."
        )
    if labels and not options.every and (not labels.is_dense or options.labels == "keyframes"):
        keyframes = {
            int(frame) for frame, origin in zip(labels.frame, labels.origin, strict=True) if origin in TRUTH_ORIGINS
        }
        keyframes |= labels.blank
    identity = video_identity(path)
    source_id = project.value("SELECT id FROM sources WHERE identity = ?", identity)
    choice = asdict(options) | {
        "split": options.split in ("val", "test") and not options.every,
        "keyframes": sorted(keyframes),
    }
    settings = content_hash(
        json.dumps({k: v for k, v in choice.items() if k not in ("empty", "labels", "tags")}).encode()
    )
    done = project.value("SELECT 1 FROM passes WHERE source_id = ? AND settings = ?", source_id, settings)
    stored = frozenset(
        project.column("SELECT frame FROM samples WHERE source_id = ? AND status != 'removed'", source_id)
    )
    job = VideoJob(path, project.images_folder, options, frozenset(keyframes), stored, threads)
    return _Plan(job, identity, settings, bool(done), label_path, labels)


def insert_frames(project: Project, source_id: int, stem: str, frames: Iterable[KeptFrame]) -> int:
    """New frames take the recording and the split of the frames around them, where those agree."""
    query = "SELECT frame, recording_id, split, split_given FROM samples WHERE source_id = ? ORDER BY frame"
    known = project.db.execute(query, (source_id,)).fetchall()
    numbers = [row[0] for row in known]
    if not known:
        name = project.value("SELECT name FROM sources WHERE id = ?", source_id)
        known = [(0, project.insert("INSERT INTO recordings VALUES (NULL, ?)", name), None, 0)]
    rows = []
    for frame in frames:
        after = bisect(numbers, frame.index)
        if after and numbers[after - 1] == frame.index:
            continue
        before, behind = known[max(after - 1, 0)][1:], known[min(after, len(known) - 1)][1:]
        place = before if before[1] == behind[1] else (before[0], "gap", 0)
        name = f"{stem}_{frame.index:06d}.{frame.image.extension}"
        rows.append((source_id, register_image(project, frame.image), name, frame.index, frame.time_s, *place))
    project.db.executemany(
        "INSERT INTO samples (source_id, image_id, name, frame, time_s, recording_id, split, split_given) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        rows,
    )
    return len(rows)


def _commit(project: Project, plan: _Plan, result: VideoResult | None, report: AddReport) -> None:
    path, options = plan.job.path, plan.job.options
    source_id = ensure_source(project, "video", path, identity=plan.identity, tags=options.tags)
    name, location = project.db.execute("SELECT name, location FROM sources WHERE id = ?", (source_id,)).fetchone()
    report.videos += [name] * (name not in report.videos[-1:])
    skips = []
    if Path(location) != path.resolve():
        log.info("%s is the same video as %s.", path, location)
        skips.append(Skip(str(path), "copy of a video that is in the project", location))
    if result is not None:
        added = insert_frames(project, source_id, path.stem, result.kept)
        report.added += added + restore_source(project, source_id)
        report.seen += result.frames_seen
        query = "UPDATE sources SET frame_count = coalesce(?, frame_count), fps = ? WHERE id = ?"
        project.db.execute(query, (result.frame_count, result.fps, source_id))
        project.db.execute("INSERT OR IGNORE INTO passes VALUES (?, ?)", (source_id, plan.settings))
        frames = project.value("SELECT frame_count FROM sources WHERE id = ?", source_id) or result.frames_seen
        project.db.execute("DELETE FROM skips WHERE source_id = ? AND item = 'frames'", (source_id,))
        if (left := frames - project.value("SELECT count(*) FROM samples WHERE source_id = ?", source_id)) > 0:
            skips.append(
                Skip(
                    "frames",
                    result.rule + (", or outside the time ranges" if options.ranges_s else ""),
                    count=left,
                )
            )
        if result.damage:
            log.warning("%s is %s. The readable frames were used.", path, result.damage)
            skips.append(Skip(path.name, "damaged video", result.damage))
        if not result.frames_seen:
            log.warning("%s has no frame in the given time ranges.", path)

    if options.split:
        query = "UPDATE samples SET split = ?, split_given = 1 WHERE source_id = ? AND split IS NULL"
        project.db.execute(query, (options.split, source_id))
        if other := project.value(
            "SELECT split FROM samples WHERE source_id = ? AND split != ?", source_id, options.split
        ):
            log.warning(
                "%s stays in %s. To move it: skyloop split --move '%s' --to %s",
                path,
                other,
                name,
                options.split,
            )
    if options.empty:
        ids = project.column("SELECT id FROM samples WHERE source_id = ? AND truth_id IS NULL", source_id)
        in_range = project.column("SELECT time_s FROM samples WHERE source_id = ? AND truth_id IS NULL", source_id)
        declared = [
            Label(sample_id, Boxes(), "imported", "--empty", "declared")
            for sample_id, time_s in zip(ids, in_range, strict=True)
            if not options.ranges_s or any(start <= time_s < end for start, end in options.ranges_s)
        ]
        report.labelled += len(add_labels(project, declared, ()))
    elif plan.labels and plan.label_path:
        changed, label_skips = attach_labels(project, source_id, plan.label_path, plan.labels, options.labels)
        report.labelled += changed
        skips += label_skips
    record_skips(project, source_id, skips)
    report.count(skips if result is not None else [skip for skip in skips if skip.item == str(path)])


def _share_cores(paths: list[Path]) -> tuple[int, int]:
    """How many videos to decode at once, and with how many threads each."""
    cores, sizes = core_count(), {path: path.stat().st_size for path in paths if path.exists()}
    short = sum(size < _SHORT_CLIP_BYTES for size in sizes.values()) > len(paths) / 2
    workers = min(cores if short else cores // _MAX_DECODER_THREADS, len(paths))
    if workers > 3:
        with suppress(InputError), VideoReader(max(sizes, key=sizes.__getitem__)) as largest:
            workers = min(workers, _PIXELS_AT_ONCE // max(largest.pixels, 1))
    workers = max(workers, 1)
    return workers, 1 if workers == cores else min(cores // workers + 1, max(_MAX_DECODER_THREADS // workers, 2))


def _read(plan: _Plan, advance: Callable[[float], None]) -> tuple[_Plan, VideoResult | InputError | None]:
    if plan.done_before:
        advance(1)
        return plan, None
    try:
        return plan, read_video(plan.job, advance)
    except InputError as error:
        return plan, error


def add_videos(project: Project, videos: Mapping[Path, Path | None], options: AddOptions, report: AddReport) -> None:
    """Add videos, each with its label file or None. Short clips get a core each; long ones share all."""
    workers, threads = (1, 1) if cluster.get() else _share_cores(list(videos))
    stopped = threading.Event()

    def plans() -> Iterator[_Plan]:
        for path, label_path in videos.items():
            try:
                labels = read_frame_csv(label_path, project.classes) if label_path else None
                yield _plan(project, path, label_path, labels, options, threads)
            except (InputError, OSError) as error:
                report.failures.append(str(error))

    with progress("Adding videos", len(videos)) as show, project.images_lock().read_lock(), ExitStack() as cleanup:
        cleanup.callback(stopped.set)

        def advance(share: float) -> None:
            # Ctrl-C reaches the main thread only, and a worker may be hours from the end of its video.
            if stopped.is_set():
                raise CancelledError
            show(share)

        # Another machine cannot move the bar, so there it moves by whole videos.
        remote = cluster.get() is not None
        work = partial(_read, advance=(lambda share: None) if remote else advance)
        for plan, result in map_shards(work, plans(), workers, anywhere=True):
            show(remote)
            if isinstance(result, InputError):
                report.failures.append(str(result))
                continue
            with project.transaction():
                _commit(project, plan, result, report)


def add_labelled_video(
    project: Project,
    path: Path,
    label_path: Path,
    labels: FrameLabels,
    options: AddOptions,
    report: AddReport,
) -> None:
    """Add exactly the frames that `labels` speaks of."""
    plan = _plan(project, path, label_path, labels, options, 0)
    job = replace(plan.job, keyframes=frozenset(labels.frames.tolist()) | labels.blank, keyframes_only=True)
    with progress(f"Adding {path.name}", 1) as advance, project.images_lock().read_lock():
        result = None if job.keyframes <= job.stored else read_video(job, advance)
        with project.transaction():
            _commit(project, replace(plan, job=job, settings="labelled frames"), result, report)

"""`add`: sort the given paths into videos, their label files and photos, and bring them in."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.files import require_path, walk_files
from datatools.images import IMAGE_SUFFIXES
from datatools.progress import log
from datatools.samples import Sample, Skip
from datatools.store.project import Project, id_list
from datatools.store.sources import ensure_source, find_source, record_skips
from datatools.video import VIDEO_SUFFIXES
from pipelines.ingest.options import AddOptions, AddReport
from pipelines.ingest.photos import add_photos, unlabelled_photo
from pipelines.ingest.videos import add_videos

_LABEL_SUFFIXES = (".csv", ".tsv")


def _label_files(videos: Iterable[Path]) -> dict[Path, Path | None]:
    """Each video's label file: the one beside it with the same stem, in any letter case."""
    beside: dict[Path, dict[str, Path]] = {}
    found = {}
    for video in videos:
        if video.parent not in beside:
            tables = (path for path in sorted(video.parent.iterdir()) if path.suffix.lower() in _LABEL_SUFFIXES)
            beside[video.parent] = {path.stem.casefold(): path for path in tables}
        found[video] = beside[video.parent].get(video.stem.casefold())
    return found


def add(project: Project, paths: Iterable[Path | str], options: AddOptions | None = None) -> AddReport:
    """Add videos, images and folders of them. The files are only read."""
    options, report = options or AddOptions(), AddReport()
    classes_before = project.classes
    videos: list[Path] = []
    photos: dict[Path, list[Sample]] = {}
    others: dict[Path, list[Path]] = {}
    for path in map(Path, paths):
        try:
            root = path if require_path(path).is_dir() else path.parent
            files = list(walk_files(path)) if path.is_dir() else [path]
            media = 0
            for file in files:
                suffix = "" if file.name.startswith(".") else file.suffix.lower()
                if suffix in VIDEO_SUFFIXES:
                    videos.append(file)
                elif suffix in IMAGE_SUFFIXES:
                    photos.setdefault(root, []).append(unlabelled_photo(file, root))
                else:
                    others.setdefault(root, []).append(file)
                    continue
                media += 1
            if not media and (path.is_dir() or not (path.name[0] == "." or path.suffix.lower() in _LABEL_SUFFIXES)):
                others.pop(root, None)
                fix = (
                    "Give videos or images; a labelled dataset goes to `skyloop import`, "
                    "and a URL list to `skyloop fetch`."
                )
                raise InputError(path, "no video or image was found", fix)
        except InputError as error:
            report.failures.append(str(error))

    label_files = _label_files(videos)
    if videos:
        add_videos(project, label_files, options, report)
    used = set(label_files.values())
    for root in dict.fromkeys([*photos, *others]):
        skips = [
            Skip(
                file.relative_to(root).as_posix(),
                "hidden file" if file.name[0] == "." else "not a video, an image or a video's labels",
            )
            for file in others.get(root, [])
            if file not in used
        ]
        if not skips and root not in photos:
            continue
        source_id = ensure_source(project, "photos", root, tags=options.tags)
        with project.transaction():
            record_skips(project, source_id, skips)
        report.count(skips)
        if root in photos:
            given = [
                replace(photo, split=options.split, boxes=Boxes() if options.empty else None) for photo in photos[root]
            ]
            add_photos(project, source_id, given, (), report)
            if any(Path(skip.item).suffix.lower() in (".json", ".xml", ".txt", ".csv") for skip in skips):
                log.info("%s seems to hold label files. `skyloop import` reads those; `add` does not.", root)
    return report.finish(project, classes_before)


def add_more(project: Project, source: str, options: AddOptions) -> AddReport:
    """Take more frames from a video that is in the project, found by its name."""
    query = "SELECT kind, location FROM sources WHERE id = ?"
    kind, location = project.db.execute(query, (find_source(project, source),)).fetchone()
    if kind != "video":
        raise InputError(source, "this source is not a video", "Give a video's name from `skyloop list --sources`.")
    if not Path(location).exists():
        raise InputError(location, "the video is no longer here", "Run `skyloop add` on it where it is now.")
    return add(project, [location], options)


def add_around(project: Project, sample_ids: Iterable[int], seconds: float = 1.0, every: int = 3) -> AddReport:
    """Take every few frames from `seconds` before each sample to `seconds` after it."""
    query = """SELECT o.name, time_s FROM samples s JOIN sources o ON o.id = source_id
               WHERE time_s IS NOT NULL AND s.id IN (SELECT value FROM json_each(?))"""
    spans: dict[str, list[tuple[float, float]]] = {}
    for source, time_s in project.db.execute(query, (id_list(sample_ids),)).fetchall():
        spans.setdefault(source, []).append((max(time_s - seconds, 0), time_s + seconds))
    if not spans:
        raise InputError("selection", "none of these is a frame of a video", "Select video frames.")
    total = AddReport()
    for source, ranges in spans.items():
        report = add_more(project, source, AddOptions(every=every, ranges_s=tuple(ranges)))
        total.added, total.failures = total.added + report.added, total.failures + report.failures
    return total

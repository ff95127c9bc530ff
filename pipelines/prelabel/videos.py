"""Going back from stored frames to the videos that they came from."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from datatools.progress import track
from datatools.samples import Sample
from datatools.store.project import Project
from pipelines.ingest.videos import video_identity
from pipelines.prelabel.options import PrelabelReport


def by_recording(
    project: Project, samples: Iterable[Sample], title: str, report: PrelabelReport
) -> Iterator[tuple[Path, list[Sample]]]:
    """Each video recording's file with its samples in frame order. The other samples are counted."""
    recordings: dict[tuple[str | None, int | None], list[Sample]] = {}
    for sample in samples:
        recordings.setdefault((sample.source, sample.recording), []).append(sample)
    for (source, _), members in track(recordings.items(), title, len(recordings)):
        kind, location, identity = project.db.execute(
            "SELECT kind, location, identity FROM sources WHERE name = ?", (source,)
        ).fetchone()
        if kind != "video":
            report.skipped["not a frame of a video"] += len(members)
        elif not Path(location).is_file() or video_identity(Path(location)) != identity:
            report.failures.append(f"{location}: the video is no longer here. Run `skyloop add` on it where it is now.")
        else:
            yield Path(location), sorted(members, key=lambda sample: sample.frame or 0)

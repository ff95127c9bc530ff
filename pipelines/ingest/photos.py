"""Adding still images, with or without labels. Folders, datasets and downloads all end here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from datatools.executor import batches, map_items
from datatools.images import BadImage, load_picture
from datatools.progress import log, track
from datatools.samples import Sample, Skip
from datatools.splits.series import join_series, series_key
from datatools.store.images import StoredImage, register_image, store_picture
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.removal import restore_source
from datatools.store.sources import record_skips
from datatools.tidy import fit_to_image
from pipelines.ingest.options import AddReport

_PHOTOS_PER_COMMIT = 500


@dataclass(frozen=True)
class Photo:
    """A stored image with the labels that came with it, already in its upright pixels."""

    sample: Sample
    image: StoredImage
    series: str | None = None


def commit_photos(
    project: Project, source_id: int, photos: Sequence[Photo], classes: Sequence[str], report: AddReport
) -> None:
    """Make a sample of each photo. A byte copy makes none, but its labels go to the first, if that has none."""
    author = project.value("SELECT name FROM sources WHERE id = ?", source_id)
    labels, skips = list[Label](), []
    stay = 0
    for photo in photos:
        sample, image_id = photo.sample, register_image(project, photo.image)
        query = "SELECT id, source_id, name, split, truth_id FROM samples WHERE image_id = ? ORDER BY id"
        first = project.db.execute(query, (image_id,)).fetchone()
        is_copy = first is not None and first[1:3] != (source_id, sample.name)
        if first is None:
            sample_id = project.insert(
                "INSERT INTO samples (source_id, recording_id, image_id, name, series, split, split_given) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(
                    source_id,
                    project.insert("INSERT INTO recordings VALUES (NULL, ?)", sample.name),
                    image_id,
                ),
                *(sample.name, photo.series, sample.split, sample.split is not None),
            )
            report.added += 1
        else:
            sample_id = first[0]
            if sample.split and first[3] is None:
                project.db.execute(
                    "UPDATE samples SET split = ?, split_given = 1 WHERE id = ?", (sample.split, sample_id)
                )
            stay += not is_copy and sample.split is not None and first[3] not in (None, sample.split)
        if is_copy:
            skips.append(Skip(sample.name, "byte copy", f"of {first[2]}"))
        if sample.label_state != "unlabelled":
            # Within one source the first copy's labels count. Another source may bring newer ones.
            channel = f"source {source_id}"
            if not (
                is_copy
                and first[1] == source_id
                and (first[4] or any(label.sample_id == sample_id for label in labels))
            ):
                machine = bool(sample.boxes and sample.boxes.score is not None and (sample.boxes.score < 1).any())
                origin, state = ("model", "proposed") if machine else ("imported", "confirmed")
                labels.append(
                    Label(sample_id, sample.boxes, origin, author, f"{channel} {origin}", state, sample.class_id)
                )
    if stay:
        log.warning("%d images keep the split that they have. `skyloop split --move` changes it.", stay)
    report.labelled += len(add_labels(project, labels, classes))
    record_skips(project, source_id, skips)
    report.count(skips)


def add_photos(
    project: Project, source_id: int, samples: Sequence[Sample], classes: Sequence[str], report: AddReport
) -> None:
    """Check, store and commit the image files that `samples` point to."""
    folder = project.images_folder

    def store(sample: Sample) -> tuple[Photo | None, list[Skip]]:
        if sample.path is None:
            return None, [Skip(sample.name, "label without an image")]
        try:
            picture = load_picture(sample.path)
        except BadImage as error:
            return None, [Skip(sample.name, error.reason)]
        except OSError as error:
            return None, [Skip(sample.name, "unreadable file", error.strerror or "")]
        skips: list[Skip] = []
        fitted = fit_to_image(sample, (picture.width, picture.height), picture.exif_orientation, skips)
        return Photo(
            replace(fitted, path=None), store_picture(folder, picture), series_key(sample.path.absolute())
        ), skips

    series: set[str] = set()
    results = track(map_items(store, samples, anywhere=True), "Adding images", len(samples))
    with project.images_lock().read_lock():
        for batch in batches(results, _PHOTOS_PER_COMMIT):
            photos, skips = [photo for photo, _ in batch if photo], [skip for _, found in batch for skip in found]
            with project.transaction():
                commit_photos(project, source_id, photos, classes, report)
                record_skips(project, source_id, skips)
            report.count(skips)
            report.seen += len(batch)
            series |= {photo.series for photo in photos if photo.series}
    with project.transaction():
        report.added += restore_source(project, source_id)
        join_series(project, sorted(series))


def unlabelled_photo(path: Path, root: Path) -> Sample:
    """A sample whose size is not known yet."""
    return Sample(path.relative_to(root).as_posix(), 0, 0, path=path)

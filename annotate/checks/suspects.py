"""Ranking the labels that are most likely wrong."""

from annotate.checks.against_model import against_model, shifted_labels
from annotate.checks.along_tracks import along_tracks
from annotate.checks.suspect import Suspect
from datatools.samples import Sample
from datatools.store.project import Project
from datatools.store.samples import read_samples
from train.predictions import predict_samples, stored_predictions
from train.runs import Run


def find_suspects(
    project: Project, run: Run | None, *, predict: bool = True, neighbours: bool = False
) -> list[Suspect]:
    """Likeliest first, at most one per frame. Without `predict`, only the run's stored predictions are used."""
    samples = [sample for sample in read_samples(project) if sample.boxes is not None]
    found = {}
    if run:
        stored = stored_predictions(run)
        seen = [sample for sample in samples if predict or sample.id in stored]
        found = dict(zip((sample.id for sample in seen), predict_samples(project, run, seen), strict=True))
    videos: dict[str | None, list[Sample]] = {}
    for sample in samples:
        videos.setdefault(sample.source if sample.frame is not None else None, []).append(sample)

    suspects, classes = list[Suspect](), project.classes
    for source, members in videos.items():
        members.sort(key=lambda sample: sample.frame or 0)
        # A shift puts every box of a video out of place, and is one fault.
        if source and (shift := shifted_labels(members, found)):
            suspects.append(shift)
            continue
        on_tracks = list(along_tracks(members, classes)) if source else []
        suspects += on_tracks + list(against_model(members, found, classes, bool(source)))
    if neighbours:
        from annotate.checks.by_neighbours import by_neighbours

        suspects += by_neighbours(project)
    best: dict[int | None, Suspect] = {}
    for suspect in sorted(suspects, key=lambda suspect: -suspect.score):
        best[suspect.sample_id] = best[suspect.sample_id].backed_by(suspect) if suspect.sample_id in best else suspect
    return sorted(best.values(), key=lambda suspect: -suspect.score)

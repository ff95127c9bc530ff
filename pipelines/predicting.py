"""`predict`: a run on images, folders and videos, written as COCO, CSV or a video with boxes."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from converters.formats.coco_file import coco_document
from converters.formats.frame_csv import write_frame_csv
from converters.tables import write_table
from datatools.boxes import Array, Boxes
from datatools.drawing import draw_boxes
from datatools.errors import InputError, require_choice, require_range
from datatools.executor import batches, cluster, map_shards
from datatools.files import require_path, walk_files, whole_file
from datatools.images import IMAGE_SUFFIXES, read_any_image
from datatools.progress import progress
from datatools.samples import Sample
from datatools.video import VIDEO_SUFFIXES, VideoReader, VideoWriter
from train.embeddings.embedder import cut_out
from train.predictor import Predictor, confident
from train.voting import vote_along_tracks

if TYPE_CHECKING:
    from annotate.gallery.gallery import Gallery

UNKNOWN = "unknown"
_IMAGES_PER_SHARD = 64
_VIDEO_OUTPUTS = (".mp4", ".mkv", ".mov")


@dataclass
class PredictReport:
    """`boxes` counts those at or above the threshold."""

    images: int = 0
    boxes: int = 0
    failures: list[str] = field(default_factory=list)


def _media(paths: Sequence[Path]) -> list[tuple[Path, str]]:
    """Each file with the name that it is reported under."""
    files = [
        (file, file.relative_to(path).as_posix() if path.is_dir() else file.name)
        for path in map(require_path, paths)
        for file in (walk_files(path) if path.is_dir() else [path])
        if file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and file.name[0] != "."
    ]
    if not files:
        raise InputError(paths[0], "no video or image was found", "Give images, videos, or folders of them.")
    return files if len({name for _, name in files}) == len(files) else [(file, file.as_posix()) for file, _ in files]


def _detect(
    predictor: Predictor,
    files: list[tuple[Path, str]],
    every: int,
    keep_pixels: bool,
    failures: list[str],
    advance: Callable[[float], None],
    workers: int | None = None,
) -> Iterator[tuple[Sample, Array | None]]:
    def inputs() -> Iterator[tuple[Sample, Array | Path]]:
        for path, name in files:
            if path.suffix.lower() in IMAGE_SUFFIXES:
                yield Sample(name, 0, 0), path
                advance(1)
                continue
            try:
                with VideoReader(path, threads=2) as video:
                    share = 1 / max((video.seconds_from_header or 0) * video.fps, 1)
                    for frame in video:
                        if frame.index % every == 0:
                            stem = name.rpartition(".")[0]
                            yield (
                                Sample(
                                    f"{stem}_{frame.index:06d}.jpg",
                                    0,
                                    0,
                                    source=name,
                                    frame=frame.index,
                                    time_s=frame.time_s,
                                ),
                                frame.bgr(),
                            )
                        advance(share)
            except InputError as error:
                failures.append(str(error))

    def work(item: tuple[Sample, Array | Path]) -> tuple[Sample, Array | None] | InputError:
        try:
            pixels = read_any_image(item[1]) if isinstance(item[1], Path) else item[1]
        except InputError as error:
            return error
        return replace(
            item[0], width=pixels.shape[1], height=pixels.shape[0], boxes=predictor(pixels)
        ), pixels if keep_pixels else None

    for result in map_shards(work, inputs(), workers):
        if isinstance(result, InputError):
            failures.append(str(result))
        else:
            yield result


def _detect_shard(model: Path, every: int, files: list[tuple[Path, str]]) -> tuple[list[Sample], list[str], int]:
    failures: list[str] = []
    found = _detect(Predictor(model, threads=1), files, every, False, failures, lambda share: None, 1)
    return [sample for sample, _ in found], failures, len(files)


def _detect_on_cluster(
    model: Path, files: list[tuple[Path, str]], every: int, failures: list[str], advance: Callable[[float], None]
) -> Iterator[tuple[Sample, None]]:
    """Each machine decodes its own videos, so no frame crosses the network."""
    kinds = groupby(files, lambda file: file[0].suffix.lower() in VIDEO_SUFFIXES)
    shards = (shard for is_video, run in kinds for shard in batches(run, 1 if is_video else _IMAGES_PER_SHARD))
    for samples, failed, done in map_shards(lambda shard: _detect_shard(model, every, shard), shards, anywhere=True):
        failures += failed
        advance(done)
        yield from ((sample, None) for sample in samples)


def _named(gallery: "Gallery", classes: Sequence[str], pixels: Array, boxes: Boxes) -> Boxes:
    matches = gallery.match(cut_out(pixels, xyxy) for xyxy in boxes.xyxy)
    return boxes.replace(class_id=[classes.index(match.label or UNKNOWN) for match in matches])


def predict(
    onnx_file: Path,
    paths: Sequence[Path | str],
    out: Path | str,
    *,
    every: int = 1,
    threshold: float | None = None,
    vote: bool = False,
    gallery: "Gallery | None" = None,
) -> PredictReport:
    """`out` ends in .json, .csv or a video's extension. With `vote`, an object's class is averaged along its track.

    JSON keeps low scores, so that AP can be computed. CSV and video hold the boxes that reach the threshold.
    With a `gallery`, only those are written, under its classes or as unknown.
    """
    out, report, files = Path(out), PredictReport(), _media([Path(path) for path in paths])
    kind = out.suffix.lower()
    require_choice("--out", kind, (".json", ".csv", *_VIDEO_OUTPUTS))
    require_range("--every", every, 1)
    require_range("--threshold", threshold, 0, 1)
    one_video = len(files) == 1 and files[0][0].suffix.lower() in VIDEO_SUFFIXES
    if kind in _VIDEO_OUTPUTS and not one_video:
        raise InputError(out, "boxes are drawn on one video at a time", "Give one video, or write .json or .csv.")
    inputs = {path.resolve() for path, _ in files}
    if out.resolve() in inputs or (
        kind == ".csv" and out.exists() and any(path.with_suffix(out.suffix) == out.resolve() for path in inputs)
    ):
        raise InputError(out, "this would replace a video or its labels", "Choose another name.")
    predictor = Predictor(onnx_file, threads=0 if len(files) == 1 and not one_video else 1)
    classes, cut = predictor.classes, predictor.threshold if threshold is None else threshold

    known, needs_pixels = len(classes), kind in _VIDEO_OUTPUTS or gallery is not None
    if gallery:
        classes = tuple(dict.fromkeys([*gallery.classes, UNKNOWN]))
    if needs_pixels and cluster.get():
        raise InputError("--ray", "drawing a video and naming by the gallery run on this machine only", "Leave it out.")

    def results() -> Iterator[tuple[Sample, Boxes, Array | None]]:
        found: Iterator[tuple[Sample, Array | None]] = (
            _detect_on_cluster(onnx_file, files, every, report.failures, advance)
            if cluster.get()
            else _detect(predictor, files, every, needs_pixels, report.failures, advance)
        )
        for video, items in groupby(found, lambda item: item[0].source):
            for sample, pixels in vote_along_tracks(items, known) if vote and video else items:
                sure = confident(sample.boxes or Boxes(), cut)
                if gallery and pixels is not None:
                    sure = _named(gallery, classes, pixels, sure)
                    sample = replace(sample, boxes=sure)
                report.images, report.boxes = report.images + 1, report.boxes + len(sure)
                yield sample, sure, pixels

    with whole_file(out) as partial, progress("Predicting", len(files)) as advance:
        if kind == ".json":
            images = (
                (
                    {"file_name": s.name, "width": s.width, "height": s.height}
                    | ({"source": s.source, "frame": s.frame, "time_s": s.time_s} if s.source else {}),
                    s.boxes or Boxes(),
                )
                for s, _, _ in results()
            )
            partial.write_text(
                json.dumps(coco_document(classes, images, {"description": "Skyloop predictions", "threshold": cut})),
                "utf-8",
            )
        elif kind == ".csv" and one_video:
            write_frame_csv(
                partial,
                classes,
                ((sample.frame or 0, sure, ["model"] * len(sure)) for sample, sure, _ in results()),
            )
        elif kind == ".csv":
            rows = (
                [sample.name, *sample.size_wh, classes[class_id], *xyxy, round(score, 4)]
                for sample, sure, _ in results()
                for class_id, xyxy, score in zip(
                    sure.class_id.tolist(), sure.xyxy.round(2).tolist(), sure.scores.tolist(), strict=True
                )
            )
            write_table(
                partial,
                ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "score"],
                rows,
            )
        else:
            with VideoReader(files[0][0]) as source, VideoWriter(partial, source.fps / every) as writer:
                for _, sure, pixels in results():
                    assert pixels is not None
                    writer.write(draw_boxes(pixels, sure, classes))
    return report

"""Label Studio's JSON export, for images and for video tracks."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from converters.box_list import BoxList
from converters.documents import expecting, load_json, opening
from converters.formats.label_studio_results import from_results, label_config, region_xyxy, to_results
from converters.formats.tracks import fill_track, find_video, frame_samples, video_size
from converters.image_files import write_images
from converters.plan import Plan
from converters.reading import Reading
from datatools.samples import Sample, Skip

_EDITOR_FPS = 24


def claims(reading: Reading) -> list[Path]:
    def is_ours(path: Path) -> bool:
        start = opening(path, 2**16)
        return b'"from_name"' in start or (
            b'"data"' in start and b'"annotations"' in start and b'"images"' not in start
        )

    return [path for path in reading.files(".json") if is_ours(path)]


def _media_name(task: dict[str, Any], *keys: str) -> str:
    data = task.get("data") or {}
    url = next((data[key] for key in keys if key in data), next((v for v in data.values() if isinstance(v, str)), ""))
    return unquote(url.partition("?d=")[2] or url.partition("?")[0])


def _read_video(reading: Reading, path: Path, task: dict[str, Any], tracks: list[dict[str, Any]]) -> list[Sample]:
    name = _media_name(task, "video")
    video, fps = find_video(reading, path, name), None
    if video:
        from datatools.video import VideoReader

        with VideoReader(video) as reader:
            fps = reader.fps
    size = video_size(video) if video else reading.size_wh or (100, 100)
    frames: dict[int, BoxList] = defaultdict(BoxList)
    for number, track in enumerate(tracks):
        value = track["value"]
        if not value.get("labels") or not value["sequence"]:
            reading.skips.append(Skip(f"{path.name}: track {number}", "track without a class"))
            continue
        # The editor counts frames from 1 at its own rate, which each keyframe's time gives away.
        last = max(value["sequence"], key=lambda key: key["frame"])
        editor_fps = last["frame"] / last["time"] if last.get("time") else _EDITOR_FPS
        rate = (fps or editor_fps) / editor_fps
        keys = [
            (round((key["frame"] - 1) * rate), region_xyxy(key, size) / (size * 2), key.get("enabled", True))
            for key in value["sequence"]
        ]
        if last.get("enabled", True) and value.get("framesCount", 0) > last["frame"]:
            keys.append((round((value["framesCount"] - 1) * rate), region_xyxy(last, size) / (size * 2), False))
        for frame, xyxy in fill_track(keys):
            frames[frame].add(xyxy, reading.class_id(value["labels"][0]), last.get("score"), number)
    pattern = f"{Path(name or path.name).stem.replace('%', '%%')}_%06d.jpg"
    return frame_samples(
        reading,
        path,
        {frame: boxes.build() for frame, boxes in frames.items()},
        video,
        None,
        pattern,
        relative=True,
    )


def _read_task(reading: Reading, path: Path, task: dict[str, Any]) -> list[Sample]:
    name = _media_name(task, "image", "img")
    answers = [task] if "result" in task else task.get("annotations") or task.get("completions") or []
    # A skipped task still carries the boxes that were predicted for it.
    answers = sorted(
        (a for a in answers if not a.get("was_cancelled")),
        key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""),
    )
    if len(answers) > 1:
        reading.skips.append(Skip(name, "earlier annotation of the same task", count=len(answers) - 1))
    results = answers[-1]["result"] if answers else []
    if tracks := [region for region in results if region.get("type") == "videorectangle"]:
        return _read_video(reading, path, task, tracks)
    if not reading.find_image(name, path):
        name = re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]*$)", r"\1", name)
    data = task.get("data") or {}
    size = next(((r["original_width"], r["original_height"]) for r in results if r.get("original_width")), None)
    size = size or ((data["width"], data["height"]) if {"width", "height"} <= data.keys() else None)
    boxes, _, other = from_results(results, size or (1, 1), reading.class_id)
    if other:
        reading.skips.append(Skip(name, "region that is not a named box", count=other))
    choice = next(
        (r["value"]["choices"][0] for r in results if r.get("type") == "choices" and r["value"]["choices"]),
        None,
    )
    known = len(boxes) or (answers and not other and choice is None)
    class_id = None if known or choice is None else reading.class_id(choice)
    return reading.sample(name, path, size, boxes if known else None, relative=size is None, class_id=class_id)


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        document = load_json(path)
        with expecting(path, "Label Studio JSON"):
            for task in document if isinstance(document, list) else [document]:
                samples += _read_task(reading, path, task)
    return samples


def write(plan: Plan, folder: Path) -> None:
    """Image addresses are for a server whose local-files root is the export's folder."""
    for split in plan.splits:
        write_images(plan, split, folder / split.name / "images")
        tasks = []
        for number, record in enumerate(split.records, 1):
            width, height = record.view.size_wh
            data = {
                "image": f"/data/local-files/?d={quote(f'{split.name}/images/{record.name}')}",
                "width": width,
                "height": height,
            }
            if record.sample.class_id is not None:
                data["class"] = plan.classes[record.sample.class_id]
            answers = (
                [] if record.boxes is None else [{"result": to_results(record.boxes, (width, height), plan.classes)}]
            )
            tasks.append({"id": number, "data": data, "annotations": answers})
        (folder / split.name / "tasks.json").write_text(json.dumps(tasks), "utf-8")
    (folder / "label_config.xml").write_text(label_config(plan.classes), "utf-8", newline="\n")

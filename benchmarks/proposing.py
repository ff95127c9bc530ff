"""Boxes without labels: activation maps, motion, text, and the live player."""

import time

import cv2
import numpy as np

from benchmarks.harness import DATA, WORK, fresh, new_project, skyloop
from converters.formats.frame_csv import read_frame_csv
from converters.read import ReadOptions, open_dataset
from datatools.boxes import iou
from datatools.images import read_image
from datatools.store.project import Project
from datatools.store.samples import read_samples

VOC = DATA / "formats" / "voc100"


def voc_cases():
    """Each image once for each of its classes that ImageNet has, and with one class that it does not show."""
    from annotate.proposing.synset_sets import outputs_for

    with open_dataset(VOC / "labels" / "pascalvoc_format", ReadOptions(images=VOC / "images")) as data:
        outputs = {key: found for key, name in enumerate(data.classes) if (found := outputs_for(name, {}))}
        for number, sample in enumerate(data.samples):
            absent = sorted(outputs.keys() - set(sample.boxes.class_id))
            for key in sorted(outputs.keys() & set(sample.boxes.class_id)):
                truth = sample.boxes.xyxy[sample.boxes.class_id == key]
                yield number, read_image(sample.path), truth, outputs[key], outputs[absent[number % len(absent)]]


def published_box(classifier, image, outputs, threshold):
    """The likeliest output's map at 224 px, thresholded, closed ten times, and one box around all that is left."""
    features = classifier.features(cv2.resize(image, (224, 224)))
    heat = classifier.class_maps(features)[..., outputs[classifier.likelihoods(features)[outputs].argmax()]]
    heat = cv2.normalize(cv2.resize(heat, image.shape[1::-1]), None, 0, 1, cv2.NORM_MINMAX)
    x, y, width, height = cv2.boundingRect(
        cv2.morphologyEx(np.uint8(heat >= threshold), cv2.MORPH_CLOSE, None, iterations=10)
    )
    return np.array([x, y, x + width, y + height])


def cam():
    from annotate.proposing.activation import LABELLING_MODEL, LABELLING_THRESHOLD, PRESENT, Classifier
    from annotate.proposing.heat_boxes import heat_boxes

    old, new, rows, seconds = Classifier("resnet18.a1_in1k"), Classifier(LABELLING_MODEL), [], 0
    for number, image, truth, outputs, absent in voc_cases():
        began = time.perf_counter()
        heat, likelihood = new.careful_activation(image, outputs)
        ours = heat_boxes(heat, image, LABELLING_THRESHOLD).xyxy[: int(likelihood >= PRESENT)]
        seconds += time.perf_counter() - began
        size = np.tile(image.shape[1::-1], 2)
        boxes = [ours, *(published_box(old, image, outputs, level) for level in (0.3, 0.4, 0.5))]
        boxes += [size * (0.5 + share * np.array([-0.5, -0.5, 0.5, 0.5])) for share in (0.6, 0.7, 0.8)]
        hits = [iou(box.reshape(-1, 1, 4), truth).max(initial=0) >= 0.5 for box in boxes]
        rows.append([number % 2, *hits, new.careful_activation(image, absent)[1] >= PRESENT])
    table = np.array(rows, float)
    for title, part in (("All", table), ("The half not tuned on", table[table[:, 0] == 1])):
        share = part.mean(axis=0)
        print(
            f"{title}, {len(part)} cases: ours {share[1]:.1%}; published at its best threshold {share[2:5].max():.1%}; "
            f"the best middle box {share[5:8].max():.1%}; ours boxes an absent class in {share[8]:.1%}"
        )
    print(f"{seconds / len(rows):.2f} s an image")


def proposals_against_truth(project, folder):
    """Per object: whether a proposal's centre is in it, and whether one has IoU 0.5. Also proposals per frame."""
    files, rows, counts = {}, [], []
    for sample in read_samples(project, proposals=True):
        labels = files.get(sample.source) or files.setdefault(
            sample.source, read_frame_csv((folder / sample.source).with_suffix(".csv"))
        )
        found = sample.boxes.xyxy if sample.boxes else np.empty((0, 4))
        centres = (found[:, :2] + found[:, 2:]) / 2
        counts.append(len(found))
        for xyxy in labels.boxes.xyxy[labels.rows_of(sample.frame)]:
            rows.append(
                (((centres >= xyxy[:2]) & (centres <= xyxy[2:])).all(axis=1).any(), (iou(xyxy, found) >= 0.5).any())
            )
    on_it, fits = np.mean(rows, axis=0)
    return (
        f"{len(counts)} frames: {on_it:.1%} of the objects have a box on them, "
        f"{fits:.1%} at IoU 0.5; {np.mean(counts):.2f} boxes a frame"
    )


def unlabelled_clips(name, split, step, every_clip=1):
    """A project of the clips without their CSVs."""
    root = new_project(name)
    (root / "clips").mkdir()
    for video in sorted((DATA / "clips" / split).glob("*.mp4"))[::every_clip]:
        (root / "clips" / video.name).symlink_to(video)
    skyloop(root, "add", root / "clips", "--every", step, "--split", "train")
    return root


def cold_start():
    root = unlabelled_clips("cold", "test", 30)
    took = skyloop(root, "prelabel", "--with", "motion")
    print(f"Motion, {proposals_against_truth(Project(root), DATA / 'clips' / 'test')}; {took}", flush=True)
    root = unlabelled_clips("cold", "test", 400, 2)
    took = skyloop(root, "prelabel", "--with", "text")
    print(f"Text, {proposals_against_truth(Project(root), DATA / 'clips' / 'test')}; {took}")


def watch():
    """The rate at which the server hands out frames of a clip that plays at 120 a second."""
    import asyncio

    import aiohttp

    from datatools.video import VideoReader, VideoWriter
    from pipelines.watch.focus import Settings
    from pipelines.watch.server import watch

    fresh("watch").mkdir()
    with (
        VideoReader(DATA / "clips" / "test" / "V_AIRPLANE_010.mp4") as video,
        VideoWriter(fast := WORK / "watch" / "fast.mp4", 120) as out,
    ):
        for frame in video:
            out.write(frame.bgr())

    async def rate(url, settings, wish):
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
            times = []
            while len(times) < 100:
                await socket.send_json({"do": "next"})
                while (await socket.receive()).type != aiohttp.WSMsgType.BINARY:
                    pass
                times.append(time.perf_counter())
                if len(times) == 1:
                    await socket.send_json({"do": "follow", "settings": vars(settings), **wish})
        return 90 / (times[-1] - times[9])

    with watch(None, fast) as url:
        for settings in (
            Settings(),
            Settings(show_heat=True),
            Settings(model="resnet18.a1_in1k"),
            Settings("saliency"),
        ):
            print(f"{settings}: {asyncio.run(rate(url, settings, {'output': 404})):.0f} fps")
        print(f"A drawn box: {asyncio.run(rate(url, Settings('tracker'), {'box': [0.4, 0.4, 0.5, 0.5]})):.0f} fps")

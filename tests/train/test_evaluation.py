import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from datatools.boxes import Boxes
from datatools.samples import Sample
from tests.making import photo, real_data, save
from train.evaluation.matching import match
from train.evaluation.of_files import evaluate_files
from train.evaluation.pairing import pair_samples
from train.evaluation.precision import ap50_costs, best_threshold
from train.evaluation.scores import compare, evaluate

COCO_KEYS = [
    "ap",
    "ap50",
    "ap75",
    "ap_small",
    "ap_medium",
    "ap_large",
    "ar1",
    "ar10",
    "ar100",
    "ar_small",
    "ar_medium",
    "ar_large",
]
HERE, THERE = [0, 0, 10, 10], [50, 50, 60, 60]


def assert_equal_to_pycocotools(truth, results, evaluation):
    dataset = COCO(truth)
    dataset.dataset.setdefault("info", {})
    reference = COCOeval(dataset, dataset.loadRes(results), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert [-1 if evaluation.figures[key] is None else evaluation.figures[key] for key in COCO_KEYS] == pytest.approx(
        reference.stats, abs=1e-9
    )
    assert ap50_costs(evaluation.pairing, evaluation.matches)[0] == pytest.approx(max(reference.stats[1], 0), abs=1e-9)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([3, 12, 400]))
def test_ap_and_ar_equal_pycocotools(seed, most):
    """With crowds, stated areas, tied scores, gaps in the ids, and over 100 predictions on an image."""
    rng = np.random.default_rng(seed)
    images, categories = rng.permutation(50)[:5].tolist(), [0, 3, 17]
    truth, results = [], []
    for image in images:
        for _ in range(rng.integers(5)):
            box = np.r_[rng.uniform(-5, 100, 2), rng.uniform(4, 130, 2)]
            entry = {"image_id": image, "category_id": int(rng.choice(categories))}
            truth.append(
                entry
                | {
                    "id": len(truth) + 1,
                    "bbox": box.tolist(),
                    "area": box[2] * box[3] * rng.uniform(0.5, 1),
                    "iscrowd": int(rng.random() < 0.15),
                }
            )
            for _ in range(rng.integers(most // 4 + 2)):
                wrong = {"category_id": int(rng.choice(categories))} if rng.random() < 0.2 else {}
                results.append(
                    entry
                    | wrong
                    | {"bbox": np.abs(box + rng.normal(0, 0.12, 4) * box[2]).tolist(), "score": round(rng.random(), 1)}
                )
    results.append({"image_id": images[0], "category_id": 3, "bbox": [1, 1, 5, 5], "score": 0.5})
    document = {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in images],
        "categories": [{"id": c, "name": f"c{c}"} for c in categories],
        "annotations": truth,
    }
    with tempfile.TemporaryDirectory() as folder:
        files = (
            save(Path(folder) / "truth.json", json.dumps(document)),
            save(Path(folder) / "results.json", json.dumps(results)),
        )
        assert_equal_to_pycocotools(files[0], results, evaluate_files(*files))


def test_the_published_example():
    folder = real_data("formats/coco-eval")
    evaluation = evaluate_files(folder / "truth.json", folder / "predictions.json")
    assert evaluation.figures["ap"] == pytest.approx(0.503647, abs=1e-6)
    assert_equal_to_pycocotools(
        folder / "truth.json", json.loads((folder / "predictions.json").read_text())["annotations"], evaluation
    )


def scored(truths, founds, units=None, threshold=0.5, **fields):
    samples = [
        Sample(f"{i}.jpg", 100, 100, truth, recording=i, **{k: v[i] for k, v in fields.items()})
        for i, truth in enumerate(truths)
    ]
    return evaluate(pair_samples(("drone", "bird"), samples, founds, units), threshold)


def test_each_error_gets_its_type_and_a_miss_counts_as_zero_iou():
    found = [
        Boxes([HERE, [0, 0, 10, 9]], [0, 0], [0.9, 0.8]),
        Boxes([HERE], [1], [0.9]),
        Boxes([[0, 0, 10, 4]], [0], [0.9]),
        Boxes([THERE, HERE], [0, 0], [0.9, 0.1]),
    ]
    evaluation = scored([Boxes([HERE], [0])] * 4, found)
    figures = evaluation.figures
    assert {name: error["count"] for name, error in figures["errors"].items()} == dict.fromkeys(
        ["missed", "background", "wrong_class", "badly_placed", "duplicate"], 1
    )
    assert [
        figures[key] for key in ("mean_iou", "share_iou50", "class_accuracy", "precision", "recall")
    ] == pytest.approx([0.6, 0.5, 0.5, 0.2, 0.25])
    assert evaluation.confusion().tolist() == [[1, 1, 2], [0, 0, 0], [3, 0, 0]]


@pytest.mark.parametrize(
    ("error", "faulty"),
    [
        ("missed", Boxes()),
        ("background", Boxes([THERE, HERE], [0, 0], [0.9, 0.6])),
        ("wrong_class", Boxes([HERE], [1], [0.9])),
        ("badly_placed", Boxes([[0, 0, 10, 4]], [0], [0.9])),
        ("duplicate", Boxes([HERE, HERE], [0, 0], [0.9, 0.8])),
    ],
)
def test_the_only_error_costs_all_the_missing_ap(error, faulty):
    figures = scored([Boxes([HERE], [0])] * 2, [faulty, Boxes([HERE], [0], [0.7])]).figures
    assert figures["ap50"] < 0.9
    assert {name: entry["ap50_cost"] for name, entry in figures["errors"].items()} == pytest.approx(
        dict.fromkeys(figures["errors"], 0) | {error: 1 - figures["ap50"]}
    )


def test_a_region_to_ignore_neither_costs_nor_pays():
    figures = scored(
        [Boxes([HERE, [40, 40, 90, 90]], [0, 0], ignore=[False, True])], [Boxes([THERE, HERE], [0, 0], [0.9, 0.8])]
    ).figures
    assert [figures[key] for key in ("ap50", "precision", "objects")] == pytest.approx([1, 1, 1])


def test_intervals_resample_recordings_and_not_frames():
    truth, found = [Boxes([HERE], [0])] * 300, [Boxes([HERE], [0], [0.9])] * 150 + [Boxes()] * 150
    widths = [
        np.ptp(scored(truth, found, [i // size for i in range(300)]).figures["intervals"]["ap50"]) for size in (1, 50)
    ]
    assert widths[0] < 0.2 < 0.5 < widths[1]
    assert scored(truth, found, [i // 150 for i in range(300)]).figures["intervals"] is None


def test_a_difference_is_real_only_if_many_recordings_show_it():
    def finding(count):
        return scored(
            [Boxes([HERE], [0])] * 200,
            [Boxes([HERE], [0], [0.9])] * count + [Boxes()] * (200 - count),
            [i // 10 for i in range(200)],
        )

    assert [compare(finding(count), finding(100))["verdict"] for count in (110, 180, 20)] == [
        "within chance",
        "better",
        "worse",
    ]
    assert compare(finding(110), finding(100))["objects_fixed"] == 10


def test_video_figures_and_recall_by_size():
    truth = [Boxes()] * 10 + [Boxes([[0, 0, 6, 6]], [0])] * 10 + [Boxes([HERE], [0])] * 40
    found = (
        [Boxes([THERE], [0], [0.9])] * 5
        + [Boxes()] * 15
        + [Boxes([HERE], [0], [0.9])] * 39
        + [Boxes([HERE, THERE], [0, 1], [0.9, 0.9])]
    )
    figures = scored(truth, found, [0] * 60, source=["a.mp4"] * 60, time_s=np.arange(60) / 2).figures
    assert (figures["video"]["false_alarms_per_minute"], figures["video"]["median_s_to_first_detection"]) == (4, 5)
    assert figures["recall_by"]["size"] == {
        "under 8 px": {"objects": 10, "recall": 0},
        "8 to 16 px": {"objects": 40, "recall": 1},
    }
    assert figures["recall_by"]["recording"] == {"a.mp4": {"objects": 50, "recall": 0.8}}


def test_the_threshold_lies_between_right_and_wrong_answers():
    pairing = scored([Boxes([HERE], [0])], [Boxes([HERE, THERE], [0, 0], [0.8, 0.2])]).pairing
    assert best_threshold(pairing, match(pairing)) == 0.5


def dataset_file(path, names, classes, rows):
    images = [{"id": index + 10, "file_name": name, "width": 160, "height": 120} for index, name in enumerate(names)]
    annotations = [
        {"id": n, "image_id": image + 10, "category_id": category, "bbox": [5, 5, 20, 20], **more}
        for n, (image, category, more) in enumerate(rows)
    ]
    return save(
        path,
        json.dumps(
            {
                "images": images,
                "categories": [{"id": i, "name": n} for i, n in enumerate(classes)],
                "annotations": annotations,
            }
        ),
    )


def test_two_datasets_join_by_name_and_no_predictions_score_zero(tmp_path, skyloop):
    truth = dataset_file(tmp_path / "t.json", ["x/a.jpg", "x/b.jpg"], ["drone", "bird"], [(0, 0, {}), (1, 1, {})])
    found = dataset_file(
        tmp_path / "p.json", ["b.jpg", "a.png"], ["Bird", "drone"], [(0, 0, {"score": 0.9}), (1, 1, {"score": 0.9})]
    )
    figures = skyloop("eval", "--truth", truth, "--predictions", found, "--json").json
    assert [
        figures["classes"]["bird"][key] for key in ("ap", "ap50", "ap75", "mean_iou", "share_iou50")
    ] == pytest.approx([1] * 5)
    assert "not truth" in skyloop("eval", "--truth", found, "--predictions", truth, status=1).err
    figures = skyloop("eval", "--truth", truth, "--predictions", save(tmp_path / "none.json", "[]"), "--json").json
    assert (figures["ap"], figures["mean_iou"]) == (0, 0)


def test_the_report_is_self_contained_and_keeps_names_as_text(tmp_path, skyloop, page):
    classes = ["<script>document.title='hacked'</script>", "bird"]
    save(tmp_path / "a.jpg", photo(0))
    truth = dataset_file(tmp_path / "t.json", ["a.jpg"], classes, [(0, 0, {})])
    found = dataset_file(tmp_path / "p.json", ["a.jpg"], classes, [(0, 1, {"score": 0.9})])
    skyloop("eval", "--truth", truth, "--predictions", found, "--report", tmp_path / "report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert (page.title(), len(requests), page.locator("svg").count()) == ("p.json", 1, 2)
    assert classes[0] in page.inner_text("body")
    assert page.locator("section:has-text('wrong class') img").evaluate("image => image.naturalWidth") == 192

"""Once around the loop, in a real browser, through a real FiftyOne App and a real Label Studio."""

import re
import threading
import time

import httpx
import numpy as np
import psutil
import pymongo
import pytest
from playwright.sync_api import expect

from annotate.fifty_one.mongo import mongo_server
from annotate.label_studio.server import stop_server
from converters.targets.reader import ExportReader
from datatools.boxes import Boxes
from datatools.errors import ServiceError
from datatools.store.labels import Label, add_labels
from datatools.store.samples import read_samples
from pipelines.browsing import browse
from train.evaluation.of_runs import evaluate_run

expect.set_options(timeout=90_000)


@pytest.fixture
def project(trained):
    """One test frame claims a drone on empty ground, which no model will find."""
    sample = next(read_samples(trained, split="test"))
    wrong = Boxes.concatenate([sample.boxes, Boxes([[10 + 40 * i, 290, 30 + 40 * i, 310] for i in range(4)], [0] * 4)])
    add_labels(trained, [Label(sample.id, wrong, "imported", "test", "file")], trained.classes)
    yield trained
    stop_server(trained)


def open_grid(page, url):
    page.add_locator_handler(page.get_by_role("button", name="Dismiss"), lambda button: button.click())
    page.goto(url)
    expect(page.locator("[data-cy=looker]").first).to_be_visible()


def select_first_frame(page):
    tile = page.locator("[data-cy=looker]").first
    tile.hover()
    tile.locator("[data-cy=looker-checkbox-]").click()
    expect(page.locator("[data-cy=action-manage-selected]")).to_be_visible()


def press(page, icon):
    page.locator("[data-cy=fo-grid-actions]").get_by_text(icon, exact=True).click()


def stored(app):
    database = pymongo.MongoClient(app.database_uri).fiftyone
    dataset = database.datasets.find_one({"name": app.dataset})
    return database, database[dataset["sample_collection_name"]]


def draw_box(page, hotkey, xyxy, size_wh):
    """Drag the mouse over these pixels of the image."""
    canvas = page.locator(".konvajs-content canvas").first
    expect(canvas).to_be_visible()
    page.wait_for_function("document.querySelector('img[alt=image]')?.naturalWidth > 0")
    page.wait_for_timeout(1000)
    area = page.locator("img[alt=image]").bounding_box()
    assert area == pytest.approx(canvas.bounding_box(), abs=1.5), "part of the image is hidden"
    x0, y0, x1, y1 = np.array(xyxy) * area["width"] / size_wh[0] + (area["x"], area["y"]) * 2
    page.keyboard.press(hotkey)
    page.mouse.move(x0, y0)
    page.mouse.down()
    page.mouse.move(x1, y1, steps=8)
    page.wait_for_timeout(300)
    page.mouse.up()
    page.wait_for_timeout(300)
    with page.expect_response(lambda response: "annotations" in response.url and response.request.method == "POST"):
        page.get_by_role("button", name=re.compile("submit", re.I)).first.click()


def test_from_a_failure_in_fiftyone_to_a_drawn_box_to_a_new_run(project, page, skyloop, tmp_path):
    worst, drawn = next(read_samples(project, split="test")), (300, 240, 360, 280)
    with browse(project, "first") as app:
        open_grid(page, app.url)
        select_first_frame(page)
        press(page, "edit")
        link = page.get_by_role("link", name="Open Label Studio").get_attribute("href", timeout=400_000)
    assert project.column("SELECT sample_id FROM tasks") == [worst.id]

    page.goto(link)
    page.get_by_text(worst.name).click()
    draw_box(page, "2", drawn, worst.size_wh)
    assert not (project.root / ".skyloop" / "label-studio" / "media" / "upload").exists()
    assert skyloop(project, "label", "pull", "--json").json["changed"] == 1

    skyloop(project, "export", "lmdb", tmp_path / "out", "--size", 480)
    reader = ExportReader(tmp_path / "out", "test")
    index = [origin.sample_id for origin in reader.records].index(worst.id)
    boxes = reader.records[index].view.to_image(reader[index].boxes)
    assert len(boxes) == len(worst.boxes) + 1
    assert np.abs(boxes.xyxy[-1] - drawn).max() <= 1
    assert boxes.class_id[-1] == 1

    result = skyloop(project, "retrain", "--epochs", 1, "--name", "second", "--next", 3, "--json").json
    assert (result["parent"], result["pushed"]["created"]) == ("first", 3)
    figures = evaluate_run(project, "second", against="first").figures
    with browse(project, "second", against="first") as app:
        missed = stored(app)[1].count_documents({"errors": "missed"})
        open_grid(page, app.url.replace("worst-first", "error-missed"))
        expect(page.locator("[data-cy=entry-counts]")).to_contain_text(f"{missed} sample")
        assert stored(app)[1].find_one({"skyloop_id": worst.id})["eval_fn"] >= 5
        open_grid(page, app.url.replace("worst-first", "objects-not-found"))
        lost = round(figures["objects"] * (1 - figures["recall"]))
        expect(page.locator("[data-cy=entry-counts]")).to_contain_text(f"{lost} patches")

        page.locator("[data-cy=new-panel-btn]").click()
        page.get_by_text("Model Evaluation").first.click()
        page.locator(".MuiCard-root").get_by_text("eval", exact=True).click()
        for name, value in (
            ("Precision", figures["precision"]),
            ("Recall", figures["recall"]),
            ("mAP", figures["ap"]),
            ("AP50", figures["ap50"]),
            ("False Negatives", lost),
        ):
            row = page.locator("tr", has=page.get_by_text(name, exact=True)).first
            assert float(row.locator("td").last.inner_text()) == pytest.approx(value, abs=1e-3)


def test_the_plugin_acts_and_users_work_survives_a_refresh(project, page):
    before = len(list(read_samples(project)))
    with browse(project, "first") as app:
        assert app.written == before
        assert httpx.get(app.url, headers={"Host": "other.invalid"}, trust_env=False).status_code == 403
        servers = psutil.Process(app.process.pid).parent().children(recursive=True)
        ours = [p for p in servers if "mongod" in p.name() or p.pid == app.process.pid]
        assert {c.laddr.ip for p in ours for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
        database, samples = stored(app)
        samples.update_many({"split": "test"}, {"$set": {"tags": ["mine"], "truth.detections.0.tags": ["odd"]}})
        database.views.update_one({"name": "Error: duplicate"}, {"$set": {"description": "my own"}})

        open_grid(page, app.url)
        select_first_frame(page)
        press(page, "burst_mode")
        expect(page.get_by_text("Added 9 frames.")).to_be_visible()
        open_grid(page, app.url)
        select_first_frame(page)
        press(page, "block")
        expect(page.get_by_text("Excluded 1 frames.")).to_be_visible()
    assert not any(process.is_running() and process.status() != "zombie" for process in ours)
    assert len(list(read_samples(project))) == before + 8

    with browse(project, "first") as app:
        assert app.written == 0
    with browse(project) as app:
        database, samples = stored(app)
        assert samples.count_documents({"tags": "mine", "truth.detections.0.tags": "odd", "predictions": None}) == 27
        assert {"Error: duplicate", "Duplicates"} <= set(database.views.distinct("name"))
        assert "Worst first" not in database.views.distinct("name")
        open_grid(page, app.url)
        expect(page.locator("[data-cy=entry-counts]")).to_contain_text(f"{before + 8} samples")


def test_a_mongodb_that_dies_in_mid_sync_is_named_and_the_next_browse_is_whole(trained):
    def kill_once_the_dataset_appears():
        while not (port := mongo_server(trained).port()):
            time.sleep(0.01)
        with pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=120_000) as client:
            while not client.fiftyone.datasets.find_one():
                time.sleep(0.01)
            client.admin.command("fsync")
            psutil.Process(client.admin.command("serverStatus")["pid"]).kill()

    threading.Thread(target=kill_once_the_dataset_appears, daemon=True).start()
    with pytest.raises(ServiceError, match=r"MongoDB|FiftyOne"), browse(trained, "first"):
        pass
    with browse(trained, "first") as app:
        database, samples = stored(app)
        assert samples.count_documents({}) == len(list(read_samples(trained)))
        assert "Worst first" in database.views.distinct("name")


def test_more_like_this_and_the_embedding_plot(trained, page, skyloop):
    trained.db.execute("UPDATE samples SET status = 'excluded' WHERE frame % 30")
    skyloop(trained, "gallery", "add")
    with browse(trained) as app:
        open_grid(page, app.url)
        select_first_frame(page)
        press(page, "image_search")
        expect(page.get_by_text("frames with the most alike boxes")).to_be_visible()
        page.locator("[data-cy=new-panel-btn]").click()
        page.get_by_text("Embeddings", exact=True).first.click()
        expect(page.get_by_text("gallery", exact=True).first).to_be_visible()

import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import numpy as np
from playwright.sync_api import expect

from datatools.images import read_image
from datatools.store.samples import read_samples
from datatools.video import VideoReader
from pipelines.demo.clips import render_clip
from pipelines.watch.server import watch
from tests.making import sky, with_square, write_video
from train.predictor import Predictor


def test_play_pause_threshold_and_saving_a_frame(trained, page, tmp_path):
    render_clip(tmp_path / "new.mp4", ("drone",), 77, labelled=False)
    with watch(trained, tmp_path / "new.mp4") as url:
        assert httpx.get(url.partition("?")[0], trust_env=False).status_code == 403
        assert httpx.get(url, headers={"Host": "other.invalid"}, trust_env=False).status_code == 403
        page.goto(url)
        page.wait_for_function("Number(document.getElementById('fps').value) > 0")
        page.get_by_role("button", name="Pause").click()
        page.wait_for_timeout(500)
        paused_at = page.inner_text("#frame")
        page.locator("#threshold").fill("0.1")
        assert int(page.inner_text("#count")) >= 1
        page.keyboard.press("s")
        expect(page.locator("#note")).to_have_text(f"Saved frame {paused_at}")
        page.locator("#threshold").fill("1")
        expect(page.locator("#count")).to_have_text("0")
        assert page.inner_text("#frame") == paused_at
        page.keyboard.press("Space")
        expect(page.locator("#frame")).not_to_have_text(paused_at)

    saved = list(read_samples(trained))[-1]
    assert (saved.source, saved.frame, saved.boxes) == ("new.mp4", int(paused_at), None)
    assert list(read_samples(trained, proposals=True))[-1].boxes
    with VideoReader(tmp_path / "new.mp4") as video:
        differences = [np.abs(frame.bgr().astype(int) - read_image(saved.path)).sum() for frame in video]
    assert np.argmin(differences) == saved.frame


def test_a_slow_model_skips_frames_rather_than_lag(trained, footage, page, monkeypatch):
    predict = Predictor.__call__
    monkeypatch.setattr(Predictor, "__call__", lambda self, image: (time.sleep(0.3), predict(self, image))[1])
    with watch(trained, footage / "test" / "synthetic_10.mp4") as url:
        page.goto(url)
        shown = [""]
        while len(shown) < 5:
            expect(page.locator("#frame")).not_to_have_text(shown[-1])
            shown.append(page.inner_text("#frame"))
    assert (np.diff(np.array(shown[1:], int)) % 90 >= 5).all()


def test_a_stream_is_played_from_its_url(trained, footage, page):
    with VideoReader(footage / "test" / "synthetic_10.mp4") as video:
        write_video(trained.root / "stream" / "live.ts", [frame.bgr() for frame in video])
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=trained.root / "stream")
    ) as web:
        Thread(target=web.serve_forever, daemon=True).start()
        with watch(trained, f"http://127.0.0.1:{web.server_port}/live.ts") as url:
            page.goto(url)
            expect(page.locator("#note")).to_have_text("The stream has ended")
            page.keyboard.press("s")
            expect(page.locator("#note")).to_have_text("Saved frame 89")
        web.shutdown()
    assert list(read_samples(trained))[-1].source.startswith("live-")


def test_a_picked_class_and_a_drawn_box_are_followed_without_a_project(page, tmp_path):
    video = write_video(tmp_path / "a.mp4", (with_square(sky(), 100 + abs(i - 60), 100, 30) for i in range(120)))
    with watch(None, video) as url:
        page.goto(url)
        page.wait_for_function("Number(document.getElementById('fps').value) > 0")
        page.keyboard.press("Space")
        expect(page.locator("#output option")).to_have_count(21, timeout=90_000)
        page.select_option("#output", index=1)
        page.wait_for_function("shown.following && shown.boxes.length")
        corner = "picture.getContext('2d').getImageData(2, 2, 1, 1).data.join()"
        plain = page.evaluate(corner)
        page.check("#show_heat")
        page.wait_for_function(f"{corner} != '{plain}'")
        page.select_option("#method", "saliency")
        page.fill("#model", "no_such_model")
        page.keyboard.press("Tab")
        expect(page.locator("#note")).to_contain_text("timm has no such model")

        area, x = page.locator("#picture").bounding_box(), 100 + abs(int(page.inner_text("#frame")) - 60)
        scale = area["height"] / 240
        left = (area["width"] - 320 * scale) / 2
        page.mouse.move(left + (x - 5) * scale, 95 * scale)
        page.mouse.down()
        page.mouse.move(left + (x + 35) * scale, 135 * scale, steps=3)
        page.mouse.up()
        page.wait_for_function("shown.following == 'object'")
        page.get_by_role("button", name="Play").click()
        page.wait_for_function(f"Math.abs(100 + Math.abs(shown.frame - 60) - {x}) > 20")
        frame, boxes = page.evaluate("[shown.frame, shown.boxes]")
        assert abs(320 * boxes[0][0][0] - (95 + abs(frame - 60))) < 4

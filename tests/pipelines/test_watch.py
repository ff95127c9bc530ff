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
from tests.making import write_video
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

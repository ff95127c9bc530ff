"""The player's server. The page asks for each frame when it is ready for one."""

import asyncio
import hmac
import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from aiohttp import web

from annotate.servers import LOCAL_ONLY_POLICY, LOOPBACK, free_port
from datatools.boxes import Boxes
from datatools.drawing import thumbnail
from datatools.errors import InputError
from datatools.images import encode_image
from datatools.store.images import store_picture
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.sources import ensure_source
from pipelines.ingest.video_frames import KeptFrame, frame_picture
from pipelines.ingest.videos import insert_frames, video_identity
from pipelines.watch.feed import Feed, LiveFrame
from train.predictor import Predictor, confident
from train.runs import ONNX_FILE, Run, open_run

_SHOWN_SIDE_PX = 1600
_LOWEST_SHOWN = 0.02


class _Player:
    def __init__(self, project: Project, run: Run, feed: Feed) -> None:
        self.root, self.run, self.feed = project.root, run, feed
        self.predictor, self.token = Predictor(run.folder / ONNX_FILE, threads=1), secrets.token_urlsafe(18)
        # A stream's address may hold a password, so it is not recorded.
        self.name = feed.path.stem if feed.path else f"live-{datetime.now():%Y%m%d-%H%M%S}"

    def _analyse(self, frame: LiveFrame) -> tuple[Boxes, bytes]:
        shown = thumbnail(frame.bgr, _SHOWN_SIDE_PX) if max(frame.bgr.shape) > _SHOWN_SIDE_PX else frame.bgr
        return confident(self.predictor(frame.bgr), _LOWEST_SHOWN), encode_image(shown, quality=85)

    def _save(self, frame: LiveFrame, boxes: Boxes) -> str:
        """The frame goes in unlabelled, with the boxes on show as a proposal."""
        path = self.feed.path
        with closing(Project(self.root)) as project, project.transaction():
            source_id = ensure_source(
                project,
                "video" if path else "stream",
                path or Path(self.name),
                identity=video_identity(path) if path else self.name,
            )
            image = store_picture(project.images_folder, frame_picture(frame.bgr))
            if not insert_frames(project, source_id, self.name, [KeptFrame(frame.index, frame.time_s, image)]):
                return f"Frame {frame.index} is in the project already"
            sample_id = project.value(
                "SELECT id FROM samples WHERE source_id = ? AND frame = ?", source_id, frame.index
            )
            add_labels(
                project,
                [Label(sample_id, boxes or None, "model", self.run.name, "watch", "proposed")],
                self.predictor.classes,
            )
        return f"Saved frame {frame.index}"

    async def _converse(self, socket: web.WebSocketResponse) -> None:
        feed, shown, boxes = self.feed, None, Boxes()
        await socket.send_json(
            {"title": self.name, "classes": self.predictor.classes, "threshold": self.predictor.threshold}
        )
        async for message in socket:
            wish = message.json()
            if wish["do"] in ("play", "pause"):
                feed.playing.set() if wish["do"] == "play" else feed.playing.clear()
            elif wish["do"] == "save" and shown:
                await socket.send_json(
                    {"note": await asyncio.to_thread(self._save, shown, confident(boxes, wish["threshold"]))}
                )
            elif wish["do"] == "next":
                while feed.newest is shown and feed.playing.is_set() and not feed.ended and not socket.closed:
                    await asyncio.sleep(0.002)
                if feed.newest is None or feed.newest is shown:
                    await socket.send_json({"idle": True} | ({"note": "The stream has ended"} if feed.ended else {}))
                    continue
                shown = feed.newest
                boxes, jpeg = await asyncio.to_thread(self._analyse, shown)
                rows = zip(
                    (boxes.xyxy / (shown.bgr.shape[1::-1] * 2)).tolist(),
                    boxes.class_id.tolist(),
                    boxes.scores.tolist(),
                    strict=True,
                )
                await socket.send_json({"frame": shown.index, "time_s": shown.time_s, "boxes": list(rows)})
                await socket.send_bytes(jpeg)

    async def handle(self, request: web.Request) -> Any:
        if request.url.host not in (LOOPBACK, "localhost") or not hmac.compare_digest(
            request.query.get("token", "").encode(), self.token.encode()
        ):
            raise web.HTTPForbidden(text="Open the link that `skyloop watch` printed.")
        socket = web.WebSocketResponse(compress=False)
        if not socket.can_prepare(request):
            return web.FileResponse(
                Path(__file__).with_name("player.html"),
                headers={"Content-Security-Policy": LOCAL_ONLY_POLICY},
            )
        await socket.prepare(request)
        await self._converse(socket)
        return socket


@contextmanager
def watch(project: Project, source: str | Path, run: str | None = None, *, port: int | None = None) -> Iterator[str]:
    """Serve the player until the block ends, and yield its address."""
    model, chosen = open_run(project, run), free_port(port or 0)
    if port and chosen != port:
        raise InputError("--port", f"port {port} is in use", "Choose another, or leave it out.")
    with closing(Feed(str(source))) as feed, closing(asyncio.new_event_loop()) as loop:
        player, app = _Player(project, model, feed), web.Application()
        app.router.add_get("/", player.handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
            asyncio.run_coroutine_threadsafe(web.TCPSite(runner, LOOPBACK, chosen).start(), loop).result()
            yield f"http://{LOOPBACK}:{chosen}/?token={player.token}"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()

"""The player's server. The page asks for each frame when it is ready for one."""

import asyncio
import hmac
import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from aiohttp import web

from annotate.servers import LOCAL_ONLY_POLICY, LOOPBACK, free_port
from datatools.boxes import Boxes
from datatools.drawing import thumbnail
from datatools.errors import InputError, SkyloopError
from datatools.images import encode_image
from datatools.store.images import store_picture
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.sources import ensure_source
from pipelines.ingest.video_frames import KeptFrame, frame_picture
from pipelines.ingest.videos import insert_frames, video_identity
from pipelines.watch.feed import Feed, LiveFrame
from pipelines.watch.focus import MODELS, Focus, Settings
from train.predictor import Predictor, confident
from train.runs import ONNX_FILE, Run, best_run, open_run

_SHOWN_SIDE_PX = 1600
_LOWEST_SHOWN = 0.02


class _Player:
    def __init__(self, project: Project | None, run: Run | None, feed: Feed) -> None:
        self.root, self.run, self.feed = project.root if project else None, run, feed
        self.predictor = run and Predictor(run.folder / ONNX_FILE, threads=1)
        self.token, self.focus = secrets.token_urlsafe(18), Focus()
        # A stream's address may hold a password, so it is not recorded.
        self.name = feed.path.stem if feed.path else f"live-{datetime.now():%Y%m%d-%H%M%S}"

    def _analyse(self, frame: LiveFrame) -> tuple[Boxes, bytes]:
        shown = thumbnail(frame.bgr, _SHOWN_SIDE_PX) if max(frame.bgr.shape) > _SHOWN_SIDE_PX else frame.bgr
        if self.focus.name:
            boxes, shown = self.focus.find(frame.bgr, shown)
        else:
            boxes = confident(self.predictor(frame.bgr), _LOWEST_SHOWN) if self.predictor else Boxes()
        return boxes, encode_image(shown, quality=85)

    def _save(self, frame: LiveFrame, boxes: Boxes) -> str:
        """The frame goes in unlabelled, with the run's boxes on show as a proposal."""
        if self.root is None:
            return "Start the player inside a project to save frames"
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
            if self.run and not self.focus.name:
                label = Label(sample_id, boxes or None, "model", self.run.name, "watch", "proposed")
                add_labels(project, [label], self.run.classes)
        return f"Saved frame {frame.index}"

    async def _show(self, socket: web.WebSocketResponse, frame: LiveFrame) -> Boxes:
        boxes, jpeg = await asyncio.to_thread(self._analyse, frame)
        corners = (boxes.xyxy / (frame.bgr.shape[1::-1] * 2)).tolist()
        rows = list(zip(corners, boxes.class_id.tolist(), boxes.scores.tolist(), strict=True))
        await socket.send_json(
            {"frame": frame.index, "time_s": frame.time_s, "boxes": rows, "following": self.focus.name}
        )
        await socket.send_bytes(jpeg)
        return boxes

    async def _offer_classes(self, socket: web.WebSocketResponse, frame: LiveFrame) -> None:
        try:
            answer: dict[str, Any] = {"likeliest": await asyncio.to_thread(self.focus.likeliest, frame.bgr)}
        except SkyloopError as error:
            answer = {"note": str(error)}
        with suppress(ConnectionError):
            await socket.send_json(answer)

    async def _converse(self, socket: web.WebSocketResponse) -> None:
        feed, shown, boxes, self.focus = self.feed, None, Boxes(), Focus()
        classes, threshold = (self.run.classes, self.run.threshold) if self.run else ((), 0.5)
        await socket.send_json(
            {
                "title": self.name,
                "classes": classes,
                "threshold": threshold,
                "settings": vars(Settings()),
                "models": MODELS,
            }
        )
        async for message in socket:
            wish = message.json()
            if wish["do"] == "play":
                feed.playing.set()
            elif wish["do"] == "pause":
                feed.playing.clear()
                if shown:
                    # Loading the classifier takes seconds, and the other controls must not wait for it.
                    self._offering = asyncio.create_task(self._offer_classes(socket, shown))
            elif wish["do"] == "save" and shown:
                note = await asyncio.to_thread(self._save, shown, confident(boxes, wish["threshold"]))
                await socket.send_json({"note": note})
            elif wish["do"] == "follow" and shown:
                try:
                    await asyncio.to_thread(self.focus.change, wish, shown.bgr)
                except SkyloopError as error:
                    await socket.send_json({"note": str(error)})
                if not feed.playing.is_set() or feed.ended:
                    boxes = await self._show(socket, shown)
            elif wish["do"] == "next":
                while feed.newest is shown and feed.playing.is_set() and not feed.ended and not socket.closed:
                    await asyncio.sleep(0.002)
                if feed.newest is None or feed.newest is shown:
                    await socket.send_json({"idle": True} | ({"note": "The stream has ended"} if feed.ended else {}))
                else:
                    shown = feed.newest
                    boxes = await self._show(socket, shown)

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
def watch(
    project: Project | None, source: str | Path, run: str | None = None, *, port: int | None = None
) -> Iterator[str]:
    """Serve the player until the block ends, and yield its address. It needs neither a run nor a project."""
    model = None if project is None else open_run(project, run) if run else best_run(project)
    chosen = free_port(port or 0)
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

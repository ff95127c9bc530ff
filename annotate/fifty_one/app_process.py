"""The App's own process: take the content from standard input, and serve it until that closes.

FiftyOne reads its settings once, on import, so it cannot share a process with the user's code.
"""

import asyncio
import gc
import json
import os
import pickle
import sys
import threading
from dataclasses import asdict
from pathlib import Path
from queue import Queue
from typing import Any

from annotate.fifty_one.app import PROJECT_VARIABLE, READY_FILE
from annotate.fifty_one.mongo import mongo_server
from annotate.servers import LOCAL_ONLY_POLICY, LOOPBACK
from datatools.files import write_atomically
from datatools.store.project import Project


def _guarded(app: Any, home: str) -> Any:
    """Refuse other Host headers, since the App serves any file; keep its pages local; and open on our view."""

    async def guard(scope: dict[str, Any], receive: Any, send: Any) -> None:
        async def answer(status: int, *headers: tuple[bytes, bytes]) -> None:
            await send({"type": "http.response.start", "status": status, "headers": list(headers)})
            await send({"type": "http.response.body"})

        async def with_policy(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [
                    *message["headers"],
                    (b"content-security-policy", LOCAL_ONLY_POLICY.encode()),
                ]
            await send(message)

        if scope["type"] != "http":
            await app(scope, receive, send)
        elif dict(scope["headers"]).get(b"host", b"").partition(b":")[0] not in (
            LOOPBACK.encode(),
            b"localhost",
        ):
            await answer(403)
        elif scope["path"] == "/":
            await answer(302, (b"location", home.encode()))
        else:
            await app(scope, receive, with_policy)

    return guard


def _listen_to_parent(root: str, inbox: Queue[Any]) -> None:
    try:
        inbox.put(pickle.load(sys.stdin.buffer))
        sys.stdin.buffer.read()
    finally:
        mongo_server(Project(root)).stop()
        os._exit(0)


def main() -> None:
    root, port, inbox = os.environ[PROJECT_VARIABLE], int(sys.argv[1]), Queue[Any]()
    threading.Thread(target=_listen_to_parent, args=(root, inbox), daemon=True).start()
    # Loading FiftyOne makes a million objects that all stay, and the collector would scan them again and again.
    gc.disable()

    from fiftyone.server.app import app
    from fiftyone.server.events import set_port
    from hypercorn.asyncio import serve
    from hypercorn.config import Config

    from annotate.fifty_one.dataset import refresh

    refreshed = refresh(Project(root), inbox.get())
    gc.freeze()
    gc.enable()
    page = f"/datasets/{refreshed.dataset}?view={refreshed.first_view}"
    write_atomically(Path(READY_FILE), json.dumps(asdict(refreshed) | {"page": page}))
    config = Config()
    config.bind = [f"{LOOPBACK}:{port}"]
    set_port(port)
    asyncio.run(serve(_guarded(app, page), config))


if __name__ == "__main__":
    main()

"""Running the FiftyOne App on a project."""

import json
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

from filelock import FileLock, Timeout

from annotate.fifty_one.mongo import launch_mongo, mongo_server
from annotate.servers import LOOPBACK, Server, free_port, is_listening
from datatools.errors import InputError, ProjectError, ServiceError
from datatools.store.project import Project

DEFAULT_PORT = 5151
PROJECT_VARIABLE = "SKYLOOP_PROJECT"
SHOWN_VARIABLE = "SKYLOOP_SHOWN"
READY_FILE = "ready.json"


@dataclass(frozen=True)
class App:
    """`written` is how many samples had to be added or changed. `database_uri` reaches the same dataset from Python."""

    url: str
    dataset: str
    database_uri: str
    written: int
    process: Popen[bytes]


@contextmanager
def run_app(
    project: Project,
    runs: Sequence[str],
    split: str,
    *,
    allow_seen: bool = False,
    port: int | None = None,
    plugins: Path | None = None,
) -> Iterator[App]:
    """The App and its database live as long as the block."""
    # A Label Studio that the plugin started must outlive the App.
    server = Server("FiftyOne", project.private_folder("fiftyone"), spares_children=True)
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(FileLock(server.folder / "app.lock", timeout=0))
        except Timeout:
            cause = f"FiftyOne is already showing this project, at http://{LOOPBACK}:{server.port()}"
            raise ProjectError(project.root, cause, "Use that one, or end it with Ctrl-C first.") from None
        server.stop()
        app_port = free_port(port or DEFAULT_PORT)
        if port and app_port != port:
            raise InputError("--port", f"port {port} is in use", "Choose another, or leave it out.")
        database, mongo_port = os.environ.get("FIFTYONE_DATABASE_URI"), None
        if not database:
            cleanup.callback(mongo_server(project).stop)
            mongo_port = launch_mongo(project)
            database = f"mongodb://{LOOPBACK}:{mongo_port}/?heartbeatFrequencyMS=500"
        environment = os.environ | {
            "FIFTYONE_DO_NOT_TRACK": "true",
            "FIFTYONE_DATABASE_URI": database,
            "FIFTYONE_SHOW_PROGRESS_BARS": "false",
            PROJECT_VARIABLE: str(project.root),
            SHOWN_VARIABLE: json.dumps({"runs": list(runs), "split": split, "allow_seen": allow_seen}),
        }
        if plugins:
            environment["FIFTYONE_PLUGINS_DIR"] = str(plugins)
        (server.folder / READY_FILE).unlink(missing_ok=True)
        process = server.launch(
            [sys.executable, "-P", "-m", "annotate.fifty_one.app_process", app_port],
            environment,
            app_port,
            detach=False,
        )
        cleanup.enter_context(process)
        cleanup.callback(server.stop)
        from annotate.fifty_one.content import Shown, build_content
        from annotate.gallery.embedding import Embedding, is_in_use

        # Here, slow work gets a progress bar and a fault gets its message.
        content = build_content(project, Shown(list(runs), split, allow_seen))
        if is_in_use(project):
            Embedding(project).index_boxes()
        if mongo_port:
            mongo_server(project).wait_until(lambda: is_listening(mongo_port))
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(pickle.dumps(content))
            process.stdin.flush()

        def is_ready() -> bool:
            if mongo_port and not mongo_server(project).port():
                raise ServiceError("MongoDB", "it stopped while the dataset was loading", "Run the command again.")
            return (server.folder / READY_FILE).exists() and is_listening(app_port)

        server.wait_until(is_ready)
        ready = json.loads((server.folder / READY_FILE).read_text("utf-8"))
        yield App(
            f"http://{LOOPBACK}:{app_port}{ready['page']}",
            ready["dataset"],
            database,
            ready["written"],
            process,
        )

"""Background servers on the loopback address: finding, starting and stopping them."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from datatools.errors import ServiceError
from datatools.files import write_atomically
from datatools.progress import progress

LOOPBACK = "127.0.0.1"
# Pages of the apps that we start may load nothing from elsewhere, which silences their trackers.
LOCAL_ONLY_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_START_S = 300
_STOP_S = 20


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_port(preferred: int = 0) -> int:
    """`preferred` if it can be bound, and otherwise any free port."""
    with suppress(OSError), socket.create_server((LOOPBACK, preferred)) as server:
        return server.getsockname()[1]
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def log_tail(path: Path, lines: int = 3) -> str:
    return " | ".join(line.strip()[:300] for line in path.read_text("utf-8", "replace").strip().splitlines()[-lines:])


@dataclass(frozen=True)
class Server:
    """A server whose log and process record are kept in `folder`."""

    title: str
    folder: Path
    spares_children: bool = False

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    @property
    def _record(self) -> Path:
        return self.folder / "server.json"

    def _find(self) -> tuple[psutil.Process, int, bool] | None:
        """The process, its port, and whether the project has moved away from under it."""
        try:
            record = json.loads(self._record.read_text("utf-8"))
            process = psutil.Process(record["pid"])
            # Process ids are reused, and a copied project carries the record of the original's server.
            if abs(process.create_time() - record["started"]) > 2 or process.status() == psutil.STATUS_ZOMBIE:
                return None
        except (FileNotFoundError, psutil.Error):
            return None
        moved = Path(record["folder"]) != self.folder
        return (
            None
            if moved and (Path(record["folder"]) / self._record.name).exists()
            else (process, record["port"], moved)
        )

    def port(self) -> int | None:
        """Its port, if it is running."""
        found = self._find()
        return found[1] if found and not found[2] else None

    def launch(
        self,
        command: Sequence[object],
        environment: Mapping[str, str] | None,
        port: int,
        *,
        detach: bool = True,
    ) -> subprocess.Popen[bytes]:
        """Start it. Unless detached, it gets a pipe as standard input, which closes when this process ends."""
        self.stop()
        with self.log.open("wb") as log:
            process = subprocess.Popen(
                [str(part) for part in command],
                env=environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL if detach else subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        record = {
            "pid": process.pid,
            "started": psutil.Process(process.pid).create_time(),
            "port": port,
            "folder": str(self.folder),
        }
        write_atomically(self._record, json.dumps(record), private=True)
        return process

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_S
        if is_ready():
            return
        with progress(f"Starting {self.title}", None):
            while not is_ready():
                if self.port() is None or time.monotonic() > deadline:
                    self.stop()
                    raise ServiceError(self.title, f"it did not start ({log_tail(self.log)})", f"See {self.log}.")
                time.sleep(0.05)

    def stop(self) -> bool:
        """End it. Returns whether it was running."""
        if found := self._find():
            with suppress(psutil.NoSuchProcess):
                family = [found[0], *([] if self.spares_children else found[0].children(recursive=True))]
                for end in (psutil.Process.terminate, psutil.Process.kill):
                    for process in family:
                        with suppress(psutil.NoSuchProcess):
                            end(process)
                    deadline = time.monotonic() + _STOP_S
                    while (
                        family := [process for process in family if _is_alive(process)]
                    ) and time.monotonic() < deadline:
                        time.sleep(0.05)
            # A process counts as ended a moment before its last thread has let go of the port.
            deadline = time.monotonic() + 2
            while is_listening(found[1]) and time.monotonic() < deadline:
                time.sleep(0.02)
        self._record.unlink(missing_ok=True)
        return found is not None


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False

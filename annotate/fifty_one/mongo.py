"""A MongoDB for one project: FiftyOne's own build where it brought one, and conda-forge's where not."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from annotate.servers import LOOPBACK, Server, free_port
from datatools.errors import ServiceError
from datatools.executor import run_coroutine
from datatools.files import cache_folder
from datatools.progress import log, progress
from datatools.store.project import Project

# One release does not open a later one's data, so the version is pinned.
VERSION = "8.0"


def _bundled() -> Path | None:
    spec = find_spec("fiftyone")
    folders = (spec and spec.submodule_search_locations) or []
    return next(
        (Path(found) for folder in folders if (found := shutil.which("mongod", path=Path(folder) / "db" / "bin"))),
        None,
    )


def _install() -> Path:
    home = cache_folder(f"mongodb-{VERSION}")
    with FileLock(f"{home}.lock"):
        if not (home / "installed").exists():
            import rattler

            async def fetch() -> None:
                records = await rattler.solve(
                    ["conda-forge"],
                    [f"mongodb {VERSION}.*"],
                    virtual_packages=rattler.VirtualPackage.detect(),
                )
                await rattler.install(records, home, show_progress=False)

            log.info("Installing MongoDB %s from conda-forge into %s. This happens once.", VERSION, home)
            try:
                with progress("Installing MongoDB", None):
                    run_coroutine(fetch())
            except Exception as error:  # rattler's errors share no base class.
                fix = "Check the network and try again, or name a MongoDB of your own in FIFTYONE_DATABASE_URI."
                raise ServiceError("MongoDB", f"it could not be installed ({error})", fix) from None
            (home / "installed").touch()
    return home / ("Library/bin/mongod.exe" if sys.platform == "win32" else "bin/mongod")


def mongo_server(project: Project) -> Server:
    return Server("MongoDB", project.private_folder("mongodb"))


def launch_mongo(project: Project) -> int:
    """Start it without waiting, and return its port."""
    server, port = mongo_server(project), free_port()
    bundled = None if (server.folder / f"data-{VERSION}").exists() else _bundled()
    program, data = bundled or _install(), server.folder / ("data-bundled" if bundled else f"data-{VERSION}")
    data.mkdir(exist_ok=True)
    options = [
        "--dbpath",
        data,
        "--bind_ip",
        LOOPBACK,
        "--port",
        port,
        "--wiredTigerCacheSizeGB",
        1,
        "--quiet",
    ]
    server.launch([program, *options, *(["--nounixsocket"] if sys.platform != "win32" else [])], None, port)
    return port

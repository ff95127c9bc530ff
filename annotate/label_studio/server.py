"""Installing Label Studio into an environment of its own, and running one server per project."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from annotate.servers import LOCAL_ONLY_POLICY, LOOPBACK, Server, free_port, is_listening
from datatools.errors import InputError, ServiceError
from datatools.files import cache_folder, write_atomically
from datatools.progress import log, progress
from datatools.store.project import Project

VERSION = "1.23.2"
DEFAULT_PORT = 8080
DATABASE = "label_studio.sqlite3"
# The server also reads bare names such as HOST and DEBUG, so it inherits only these.
_INHERITED = (
    "PATH",
    "HOME",
    "LANG",
    "LC_ALL",
    "TMPDIR",
    "TEMP",
    "TMP",
    "SYSTEMROOT",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
)


@dataclass(frozen=True)
class Address:
    """Where a server is and how to get in. `login_key` is set for our own server only."""

    url: str
    api_key: str
    login_key: str | None = None


def _run(command: list[object], environment: dict[str, str] | None = None) -> None:
    result = subprocess.run(
        [str(part) for part in command], env=environment, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        fix = (
            "Check the network and try again, "
            "or use a server of your own: set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY."
        )
        raise ServiceError("Label Studio", f"it could not be installed ({' '.join(result.stderr.split())[-400:]})", fix)


def _environment(data: Path, **settings: object) -> dict[str, str]:
    settings = {
        "BASE_DATA_DIR": data,
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
        "FEATURE_FLAGS_OFFLINE": "true",
        "DISABLE_SIGNUP_WITHOUT_LINK": "true",
        **settings,
    }
    ours = {
        "PYTHONPATH": str(Path(__file__).with_name("site")),
        "DJANGO_SETTINGS_MODULE": "skyloop_settings",
        "SKYLOOP_POLICY": LOCAL_ONLY_POLICY,
        "PYTHONUTF8": "1",
    }
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return inherited | ours | {f"LABEL_STUDIO_{name}": str(value) for name, value in settings.items()}


def install() -> tuple[Path, Path]:
    """The server's command, and an empty migrated database that spares each project that minute."""
    home = cache_folder(f"label-studio-{VERSION}")
    scripts = home / ("Scripts" if sys.platform == "win32" else "bin")
    command, template = scripts / "label-studio", home / DATABASE
    with FileLock(f"{home}.lock"):
        if not (template.exists() and shutil.which("python", path=scripts)):
            from uv import find_uv_bin

            log.info(
                "Installing Label Studio %s into %s. This happens once, and takes a minute or two.",
                VERSION,
                home,
            )
            shutil.rmtree(home, ignore_errors=True)
            with progress("Installing Label Studio", 3) as advance:
                _run([find_uv_bin(), "venv", "--python", sys.executable, home])
                advance(0.2)
                _run([find_uv_bin(), "pip", "install", "--python", home, f"label-studio=={VERSION}"])
                advance(1)
                _run([command, "version"], _environment(home / "first-start"))
                (home / "first-start" / DATABASE).replace(template)
                shutil.rmtree(home / "first-start")
    return command, template


def _server(project: Project) -> Server:
    return Server("Label Studio", project.private_folder("label-studio"))


def credentials_file(project: Project) -> Path:
    return _server(project).folder / "credentials.json"


def credentials(project: Project) -> dict[str, str]:
    """The secrets of the project's own server, which are made on first use."""
    path = credentials_file(project)
    if not path.exists():
        made = {
            "email": "owner@localhost",
            "password": secrets.token_urlsafe(16),
            "api_key": secrets.token_hex(20),
            "login_key": secrets.token_urlsafe(18),
        }
        write_atomically(path, json.dumps(made, indent=2), private=True)
    return json.loads(path.read_text("utf-8"))


def start_server(project: Project, port: int | None = None) -> Address:
    """The server in `LABEL_STUDIO_URL`, or else the project's own, which is started if need be."""
    if url := os.environ.get("LABEL_STUDIO_URL", "").strip():
        if not (key := os.environ.get("LABEL_STUDIO_API_KEY", "").strip()):
            raise InputError(
                "LABEL_STUDIO_API_KEY",
                "it is not set, but LABEL_STUDIO_URL is",
                "Copy a token from Account & Settings there.",
            )
        return Address((url if "://" in url else f"http://{url}").rstrip("/"), key)
    server = _server(project)
    # One start at a time among all projects, since a server takes its port only seconds after it was chosen.
    with FileLock(cache_folder("label-studio-start.lock")):
        secret = credentials(project)
        if (running := server.port()) is None:
            command, template = install()
            running = free_port(port or DEFAULT_PORT)
            if port and running != port:
                raise InputError("--port", f"port {port} is in use", "Choose another, or leave it out.")
            if not (server.folder / DATABASE).exists():
                write_atomically(server.folder / DATABASE, template.read_bytes(), private=True)
            environment = _environment(
                server.folder,
                USERNAME=secret["email"],
                PASSWORD=secret["password"],
                USER_TOKEN=secret["api_key"],
                LOCAL_FILES_SERVING_ENABLED="true",
                LOCAL_FILES_DOCUMENT_ROOT=project.root,
            )
            arguments = [
                "start",
                "--no-browser",
                "--internal-host",
                LOOPBACK,
                "--port",
                running,
                "--enable-legacy-api-token",
            ]
            server.launch([command, *arguments], environment | {"SKYLOOP_LOGIN_KEY": secret["login_key"]}, running)
        server.wait_until(lambda: is_listening(running))
    return Address(f"http://{LOOPBACK}:{running}", secret["api_key"], secret["login_key"])


def stop_server(project: Project) -> bool:
    """Stop the project's own server. Returns whether it was running."""
    return _server(project).stop()

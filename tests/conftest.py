import json
import os
import shutil
import signal
from dataclasses import dataclass

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from datatools.store.project import Project
from pipelines.cli.main import run
from tests.get_browser import system_browser

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_outside_servers(monkeypatch):
    for name in ("LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY", "FIFTYONE_DATABASE_URI"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(tmp_path):
    made = Project.create(tmp_path / "project", ["drone", "bird"])
    yield made
    made.close()


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def skyloop(capsys):
    """Run a command line. A project as the first argument becomes `-C`."""

    def call(*arguments, status=0):
        if isinstance(arguments[0], Project):
            arguments = ("-C", arguments[0].root, *arguments[1:])
        capsys.readouterr()
        result = Result(run([str(argument) for argument in arguments]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return call


@pytest.fixture(scope="session")
def trained_original(tmp_path_factory):
    from pipelines.demo.clips import CLASSES, render_footage
    from pipelines.ingest.add import add
    from pipelines.ingest.options import AddOptions
    from pipelines.rounds import train_round
    from train.settings import TrainSettings

    base = tmp_path_factory.getbasetemp()
    # The workers of one test run share it.
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"
    with FileLock(f"{folder}.lock"):
        if not (folder / "project" / "runs" / "first" / "model.onnx").exists():
            render_footage(folder / "footage")
            made = Project.create(folder / "project", CLASSES)
            add(made, [folder / "footage" / "flights"], AddOptions(split="train", every=6))
            add(made, [folder / "footage" / "test"], AddOptions(split="test", tags={"site": "hills"}))
            train_round(made, TrainSettings(epochs=16), "first")
            made.close()
    return folder


@pytest.fixture
def footage(trained_original):
    return trained_original / "footage"


@pytest.fixture
def trained(trained_original, tmp_path):
    """A copy of a project of synthetic clips, with a briefly trained run called `first`."""
    copy = Project(shutil.copytree(trained_original / "project", tmp_path / "trained"))
    yield copy
    copy.close()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    # Whatever a page asks for, nothing leaves this machine.
    local_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=system_browser(), args=[*quiet, local_only])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1500, "height": 950})
    context.set_default_timeout(90_000)
    yield context.new_page()
    context.close()

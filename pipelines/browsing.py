"""`browse`: the FiftyOne App with Skyloop's plugin, opened on a run's failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from annotate.fifty_one.app import App, run_app
from datatools.errors import InputError
from datatools.store.project import Project
from train.runs import open_run


@contextmanager
def browse(
    project: Project,
    run: str | None = None,
    *,
    against: str | None = None,
    split: str = "test",
    allow_seen: bool = False,
    port: int | None = None,
) -> Iterator[App]:
    """Serve the App until the block ends. Without a run, it shows the dataset and its duplicates."""
    if against and not run:
        raise InputError("--against", "there is no run to compare", "Name both: `skyloop browse RUN --against OTHER`.")
    runs = [open_run(project, name) for name in (run, against) if name]
    plugins = Path(__file__).with_name("fiftyone_plugins")
    with run_app(project, [run.name for run in runs], split, allow_seen=allow_seen, port=port, plugins=plugins) as app:
        yield app

"""The `skyloop` command."""

import gc
import logging
import os
import signal
import sqlite3
import sys
from pathlib import Path
from typing import Annotated

import typer

from datatools.errors import SkyloopError
from pipelines.cli import formats, ingest, labelling, naming, prelabelling, project, scoring, training, upkeep
from pipelines.cli.common import invocation, option, say, with_ray_address

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (project, ingest, formats, labelling, prelabelling, training, scoring, upkeep):
    app.add_typer(module.commands)
app.add_typer(labelling.label_commands, name="label")
app.add_typer(naming.gallery_commands, name="gallery")
app.add_typer(naming.committee_commands, name="committee")
app.add_typer(project.class_commands, name="classes")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("skyloop"))
        raise typer.Exit


@app.callback()
def skyloop(
    folder: Annotated[
        Path | None, option("The project; by default the nearest one upward.", "-C", metavar="PROJECT")
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """From raw drone footage to a trained, measured detector. Start with `skyloop demo`."""
    invocation.folder = folder


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def run(arguments: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    log = logging.getLogger("skyloop")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    try:
        app(with_ray_address(sys.argv[1:] if arguments is None else arguments), prog_name="skyloop")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else 1
    except SkyloopError as error:
        say(f"Error: {error}")
    except MemoryError:
        say("Error: the input does not fit into memory. Split it, or close other programs.")
    except OSError as error:
        say(
            f"Error: {error.filename or 'the system'}: {error.strerror or error}. Check the path, "
            "its permissions and the free space."
        )
    except (sqlite3.OperationalError, sqlite3.DatabaseError) as error:
        say(f"Error: the project's catalog: {error}. Check the free space, then run `skyloop check`.")
    return 1


def main() -> None:
    # A termination request cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # Our own workers fill the cores, and these libraries' idle threads would spin beside them.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Large label files make millions of objects and no cycles; the default collector would rescan them often.
    gc.set_threshold(200_000, 50, 100)
    if sys.stdout and hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    sys.exit(run())

"""`backup`: a copy of the project that opens like the original."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from annotate.label_studio.server import DATABASE, credentials_file
from datatools.errors import InputError
from datatools.files import whole_folder
from datatools.progress import progress
from datatools.store.migrations import copy_database
from datatools.store.project import CATALOG_FILE, Project


def back_up(project: Project, out: Path | str) -> None:
    """It appears whole or not at all, and others may go on working. Boxes not yet pulled are in it too."""
    out = Path(out).resolve()
    if out.is_relative_to(project.root):
        raise InputError(out, "it lies inside the project", "Choose a folder elsewhere, best on another disk.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(out, "something is there already", "Choose a new folder; a backup never replaces one.")
    with project.images_lock().read_lock(), whole_folder(out) as folder, progress("Copying", None) as advance:
        # The catalog goes first. Files are stored before it names them, so the copy names none that it lacks.
        copy_database(project.db, folder / CATALOG_FILE)

        def copy(source: str, target: str) -> None:
            shutil.copy2(source, target)
            advance(1)

        skipped = shutil.ignore_patterns(".*", f"{CATALOG_FILE}*")
        shutil.copytree(project.root, folder, ignore=skipped, copy_function=copy, dirs_exist_ok=True)
        if (secrets := credentials_file(project)).exists():
            (folder / ".skyloop").mkdir(mode=0o700)
            target = folder / secrets.parent.relative_to(project.root)
            with closing(sqlite3.connect(secrets.with_name(DATABASE))) as studio:
                copy_database(studio, target / DATABASE)
            shutil.copy2(secrets, target)

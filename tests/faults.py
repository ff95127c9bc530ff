"""Killing commands at random moments, and checking what is left. The tests run a few rounds, the benchmark many."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

from datatools.boxes import Boxes
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.samples import select_samples
from pipelines.cli.main import run
from tests.making import flight, photo, save

SKYLOOP = Path(sys.executable).with_name("skyloop")
DRAWN = Boxes([20, 41, 36, 57], [1])


def quietly(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        status = run([str(argument) for argument in arguments])
    assert status == 0, out.getvalue()
    return out.getvalue()


def make_scene(folder):
    """A project with a hand-drawn box, inputs beside it, and the commands that write."""
    for seed in range(1, 9):
        flight(folder / ("old" if seed < 5 else "new") / f"{seed}.mp4", seed, frames=60, rows=[0] if seed < 3 else None)
    for seed in range(120):
        save(folder / "photos" / ("drone", "bird")[seed % 2] / f"{seed}.jpg", photo(100 + seed))
    project = Project.create(folder / "project", ["drone", "bird"])
    quietly("-C", project.root, "add", folder / "old", "--every", 3, "--split", "train")
    quietly("-C", project.root, "add", folder / "photos" / "drone")
    add_labels(project, [Label(1, DRAWN, "human", "owner", "hand")], project.classes)
    snapshot = quietly("-C", project.root, "snapshot").split()[-1]
    add_labels(project, [Label(key, DRAWN, "imported", "later", "later") for key in range(41, 81)], project.classes)
    quietly("-C", project.root, "remove", "drone")
    project.close()
    return {
        "add": ["add", folder / "new", "--keep-all"],
        "import": ["import", folder / "photos"],
        "export": ["export", "lmdb", "out"],
        "export hdf5": ["export", "hdf5", "out"],
        "split": ["split", "--redo"],
        "dedup": ["dedup"],
        "prelabel": ["prelabel", "--with", "track"],
        "rollback": ["rollback", snapshot],
        "remove": ["remove", "1.mp4"],
        "reclaim": ["reclaim"],
        "classes": ["classes", "add", "kite"],
        "backup": ["backup", "out"],
    }


def outcome(folder):
    """What a user would see of the project and of the output."""
    with contextlib.closing(Project(folder / "project")) as project:
        samples = [
            (sample.name, sample.split, sample.path.name, sample.boxes, sample.class_id)
            for revision in ("s.truth_id", "s.proposal_id")
            for sample, _ in select_samples(project, revision=revision)
        ]
        assert next(select_samples(project, "s.id = 1"))[0].boxes == DRAWN
        extras = (
            project.value("SELECT count(*) FROM gallery"),
            sorted(path.name for path in project.root.glob("runs/*/model.*")),
        )
        return (
            project.classes,
            sorted(samples, key=lambda row: row[0]),
            extras,
            sorted(path.name for path in (folder / "out").rglob("*")),
        )


def copy_of(scene, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(scene / "project", folder / "project")
    return folder


def start(folder, command, **options):
    mark = uuid.uuid4().hex
    arguments = [SKYLOOP, "-C", "project", *map(str, command)]
    process = subprocess.Popen(
        arguments,
        cwd=folder,
        env=os.environ | {"MARK": mark},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )
    process.mark = mark
    return process


def undisturbed(scene, folder, command):
    """The outcome of a command that is left alone, and how long it takes."""
    began, process = time.monotonic(), start(copy_of(scene, folder), command)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return outcome(folder), time.monotonic() - began


def recovers(folder, command, expected):
    quietly("-C", folder / "project", "check", "--no-model")
    if not (command[0] == "backup" and (folder / "out").exists()):
        with contextlib.chdir(folder):
            quietly("-C", "project", *command)
    quietly("-C", folder / "project", "check", "--no-model")
    assert outcome(folder) == expected


def interrupt(scene, folder, command, expected, after_s, how=signal.SIGKILL):
    """Returns whether the signal came before the command had finished."""
    process = start(copy_of(scene, folder), command)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(after_s)
    process.send_signal(how)
    process.communicate(timeout=60)
    left = [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("MARK") == process.mark]
    assert not left
    recovers(folder, command, expected)
    return process.returncode != 0

import re
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
import typer

from converters.export import export
from pipelines.cli.main import app
from tests.making import flight, save

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands


def all_commands():
    for name, command in COMMANDS.items():
        yield name, command
        yield from ((f"{name} {inner}", sub) for inner, sub in getattr(command, "commands", {}).items())


def test_every_command_is_documented_and_has_help(skyloop):
    manual = (ROOT / "docs" / "commands.md").read_text()
    for name, command in all_commands():
        assert f"`{name}" in manual
        assert command.help.split()[0] in skyloop(*name.split(), "--help").out


def test_the_docs_name_only_options_that_exist():
    options = {
        option
        for _, command in all_commands()
        for parameter in command.params
        for option in (*parameter.opts, *parameter.secondary_opts)
    }
    text = "".join(path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) - options <= {
        "--help",
        "--version",
        "--install-completion",
        "--nproc-per-node",
        "--no-python",
    }


def test_light_commands_import_neither_torch_nor_fiftyone(project, tmp_path):
    truth, out = tmp_path / "coco" / "all" / "annotations.json", tmp_path / "coco"
    clip, root = flight(tmp_path / "in" / "a.mp4"), str(project.root)
    commands = [
        ["--help"],
        ["-C", root, "add", str(clip)],
        ["-C", root, "status"],
        ["convert", str(clip.parent), str(out), "--to", "coco"],
        ["eval", "--truth", str(truth), "--predictions", str(truth)],
    ]
    script = (
        f"import sys; from pipelines.cli.main import run; print([run(c) for c in {commands}], {{'torch', "
        f"'fiftyone'}} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith(
        "[0, 0, 0, 0, 0] set()\n"
    )


def test_a_users_own_train_py_can_convert_and_is_told_about_the_clash(tmp_path):
    script = save(
        tmp_path / "train.py",
        "import converters.convert, converters.export, datatools.dedup\nprint('fine')\nimport pipelines\n",
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, env={"PYTHONPATH": str(ROOT)})
    assert result.stdout == "fine\n"
    assert "train.py hides Skyloop's `train` package. Rename" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["train"], "skyloop label"),
        (["eval"], "skyloop train"),
        (["export", "tfrecord", "out"], "Choose from: lmdb"),
        (["add", "a.mp4", "--every", "0"], "1 or more"),
        (["add", "a.mp4", "--range", "soon"], "10-25"),
        (["split", "--by", "weather"], "recording, scene"),
        (["train", "--name", "../up"], "Use letters"),
    ],
)
def test_a_fault_names_its_fix(project, skyloop, arguments, fix):
    assert fix in skyloop(project, *arguments, status=1).err


def test_the_project_is_found_upward_and_each_step_hints_at_the_next(tmp_path, skyloop, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "skyloop init" in skyloop("status", status=1).err
    assert "Next: skyloop -C p add" in skyloop("init", "p", "--classes", "zebra, ant").err
    monkeypatch.chdir(save(tmp_path / "p" / "deep" / "x", "").parent)
    assert "Next: skyloop label" in skyloop("add", flight(tmp_path / "a.mp4", label=None)).err
    assert "Next: skyloop train" in skyloop("add", flight(tmp_path / "b.mp4", 1, label="ant")).err
    assert skyloop("status", "--json").json["classes"] == ["zebra", "ant"]


def test_an_earlier_snapshot_exports_the_same_bytes(trained, tmp_path, skyloop):
    snapshot = export(trained, "coco", tmp_path / "then")["snapshot"]
    skyloop(trained, "classes", "drop", "bird")
    skyloop(trained, "exclude", 1)
    skyloop(trained, "export", "coco", tmp_path / "again", "--snapshot", snapshot)
    assert (tmp_path / "then" / "train" / "annotations.json").read_bytes() == (
        tmp_path / "again" / "train" / "annotations.json"
    ).read_bytes()


@pytest.mark.parametrize("own_footage", [False, True])
def test_the_demo_leaves_a_project_a_picture_and_two_commands(tmp_path, skyloop, footage, own_footage):
    out = skyloop("demo", *[footage] * own_footage, "--out", tmp_path / "demo", "--minutes", 0.1).out
    assert ("synthetic" in out.replace(str(tmp_path), "")) != own_footage
    assert f"skyloop -C {tmp_path / 'demo'} label" in out
    assert f"skyloop -C {tmp_path / 'demo'} browse run1" in out
    assert cv2.imread(str(tmp_path / "demo" / "detections.jpg")).shape[1] > 1000
    assert len(list((tmp_path / "demo" / "exports").glob("*/manifest.json"))) == 3


def test_the_python_examples_run(trained, footage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flights").symlink_to(footage)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)
    names = {}
    exec("\n".join(examples).replace("minutes=5", "epochs=0.5"), names)
    assert 0 <= names["figures"]["ap50"] <= 1
    assert (names["match"].label, len(names["to_label"])) == ("harbour", 5)
    assert names["batch"]["image"].shape == (16, 3, 256, 256)

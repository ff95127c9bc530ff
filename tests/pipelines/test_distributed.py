"""A real two-node Ray cluster and a real torchrun, both on the loopback address."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from annotate.servers import free_port
from datatools.files import content_hash
from datatools.store.project import Project
from datatools.store.samples import read_samples
from tests.faults import SKYLOOP
from tests.making import save
from tests.pipelines.test_fetch import server  # noqa: F401
from train.runs import open_run


@pytest.fixture
def nodes(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    command = [sys.executable, "-m", "tests.ray_nodes"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]
    ) as process:
        process.address = process.stdout.readline().strip()
        yield process


def test_ray_gives_the_local_results_also_when_a_node_dies(trained, footage, tmp_path, skyloop, nodes, server):  # noqa: F811
    urls = save(
        tmp_path / "urls.txt", "".join(f"{server.url}/{kind}/{n}\n" for n in range(20) for kind in ("photo", "404"))
    )

    def kill_once_work_has_begun(project):
        while not any(project.images_folder.glob("*/*.jpg")):
            time.sleep(0.01)
        print(file=nodes.stdin, flush=True)

    def results(name, *ray):
        project, out = Project.create(tmp_path / name, ["drone", "bird"]), tmp_path / f"{name}-out"
        said = skyloop(trained, "export", "lmdb", out, "--size", 64, *ray).err
        skyloop(trained, "predict", "first", footage / "test", "--every", 15, *ray, "--out", out / "found.json")
        fetched = Project.create(tmp_path / f"{name}-fetched")
        report = skyloop(fetched, "fetch", urls, "--allow-private", "--connections", 4, "--json", *ray).json
        if ray:
            assert "on 2 machines" in said
            threading.Thread(target=kill_once_work_has_begun, args=(project,), daemon=True).start()
        skyloop(project, "add", footage / "flights", "--every", 3, *ray)
        return (
            {path.relative_to(out): content_hash(path) for path in out.rglob("*.*")},
            report,
            sorted((sample.name, sample.path.name) for sample in read_samples(fetched)),
            [(sample.id, sample.name, sample.path.name, sample.boxes) for sample in read_samples(project)],
        )

    assert results("remote", "--ray", nodes.address) == results("local")
    assert (
        "on 1 machines"
        in skyloop(trained, "export", "csv", tmp_path / "csv", "--split", "test", "--ray", nodes.address).err
    )


def test_two_processes_under_torchrun_train_one_run(trained):
    launcher = [
        SKYLOOP.with_name("torchrun"),
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    ]
    command = [
        *launcher,
        "--no-python",
        SKYLOOP,
        "-C",
        trained.root,
        "train",
        "--parent",
        "first",
        "--epochs",
        1,
        "--name",
        "two",
        "--json",
    ]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode == 0, result.stderr
    record, alone = json.loads(result.stdout), open_run(trained, "first").record
    assert record["steps"] == pytest.approx(alone["steps"] / 16 / 2, abs=1)
    assert record["validation_ap50"] > alone["validation_ap50"] - 0.2

"""Two hundred kills at random moments, Ctrl-C, and a disk that fills up."""

import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.harness import fresh
from tests import faults as harness


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, *arguments):
        pass


def full_disk(folder):
    """It runs where `folder / "disk"` is a small file system of its own."""
    commands, disk = harness.make_scene(scene := folder / "small-scene"), folder / "disk"
    for name, command in commands.items():
        expected, _ = harness.undisturbed(scene, disk / "work", command)
        harness.copy_of(scene, disk / "work")
        subprocess.run(["dd", "if=/dev/zero", f"of={disk / 'ballast'}", "bs=64k"], capture_output=True)
        subprocess.run(["truncate", "-s", "-100k", disk / "ballast"], check=True)
        process = harness.start(disk / "work", command)
        errors = process.communicate()[1]
        (disk / "ballast").unlink()
        assert "Traceback" not in errors, errors
        harness.recovers(disk / "work", command, expected)
        print(f"Full disk, {name}: {errors.splitlines()[-1][-110:] if process.returncode else 'it fitted'}", flush=True)


def faults():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    folder, rng = fresh("faults"), random.Random(0)
    commands = harness.make_scene(scene := folder / "scene")
    with _Server(("127.0.0.1", 0), partial(_Quiet, directory=scene / "photos" / "bird")) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        (scene / "urls.txt").write_text(
            "".join(f"http://127.0.0.1:{web.server_port}/{n}.jpg\n" for n in range(1, 120, 2))
        )
        commands["fetch"] = ["fetch", scene / "urls.txt", "--allow-private", "--class", "bird"]
        commands["gallery"] = ["gallery", "add", scene / "photos"]
        commands["committee"] = ["committee", "fit", scene / "photos", "--input", "contour"]
        commands["train"] = ["train", "--epochs", 1, "--name", "first"]
        landed = Counter()
        for name, command in commands.items():
            expected, seconds = harness.undisturbed(scene, folder / "work", command)
            for how, wanted in ((signal.SIGKILL, 5 if name == "train" else 13), (signal.SIGINT, 1)):
                while landed[name, how] < wanted:
                    landed[name, how] += harness.interrupt(
                        scene, folder / "work", command, expected, rng.uniform(0.4, 1) * seconds, how
                    )
            print(f"{name}: recovered {landed[name, signal.SIGKILL]} times from a kill, and from Ctrl-C", flush=True)
        web.shutdown()
    print(f"{sum(count for (_, how), count in landed.items() if how == signal.SIGKILL)} kills in all", flush=True)
    (folder / "disk").mkdir()
    script = 'mount -t tmpfs -o size=60m none "$1/disk" && "$0" -m benchmarks.faults "$1"'
    subprocess.run(["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable, folder], check=True)


if __name__ == "__main__":
    full_disk(Path(sys.argv[1]))

"""Timing whole commands, and the inputs that several benchmarks share."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers import QUIET

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("SKYLOOP_DATA", ROOT.parent / "shared" / "data"))
WORK = ROOT / "benchmarks" / "work"
SKYLOOP = Path(sys.executable).with_name("skyloop")
CLASSES = "drone,bird,airplane,helicopter"

# A child's peak memory counts its parent's at the fork, so a small process of its own starts each command.
_STOPWATCH = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - began, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    out: str

    @property
    def json(self):
        return json.loads(self.out)

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def timed(*command, cwd=None) -> Timing:
    """Wall time and peak memory of a command, which must succeed."""
    result = subprocess.run(
        [sys.executable, "-S", "-c", _STOPWATCH, *map(str, command)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | QUIET,
    )
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr[-3000:]}")
    seconds, kilobytes = map(float, result.stderr.split()[-2:])
    return Timing(seconds, kilobytes / 1024, result.stdout)


def skyloop(project, *arguments) -> Timing:
    return timed(SKYLOOP, *(("-C", project) if project else ()), *arguments)


def fresh(name) -> Path:
    """A path in the work folder at which there is nothing."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    WORK.mkdir(exist_ok=True)
    return WORK / name


def new_project(name, classes=CLASSES) -> Path:
    skyloop(None, "init", fresh(name), "--classes", classes)
    return WORK / name


def clips_project() -> Path:
    """Every 10th frame of the train clips and every 30th of the test clips. Adding again costs nothing."""
    skyloop(None, "init", WORK / "clips", "--classes", CLASSES)
    for split, step in (("train", 10), ("test", 30)):
        skyloop(WORK / "clips", "add", DATA / "clips" / split, "--split", split, "--every", step)
    return WORK / "clips"


def linked_copy(project, name) -> Path:
    """A copy that shares the image files."""
    copy = shutil.copytree(project, fresh(name), ignore=shutil.ignore_patterns("images", ".skyloop", "runs"))
    shutil.copytree(project / "images", copy / "images", copy_function=os.link)
    return copy


def joined_clips(name, size, seconds=None) -> Path:
    """Four clips, scaled up, with sensor noise, at 16 Mbit/s."""
    path = WORK / name
    if not path.exists():
        WORK.mkdir(exist_ok=True)
        clips = [
            next((DATA / "clips" / "test").glob(f"V_{kind}_010.mp4"))
            for kind in ("AIRPLANE", "BIRD", "DRONE", "HELICOPTER")
        ]
        inputs = [part for clip in clips for part in ("-i", clip)]
        graph = f"concat=n=4,scale={size},noise=alls=4:allf=t"
        length = ("-t", seconds) if seconds else ()
        timed(
            "ffmpeg",
            *inputs,
            "-filter_complex",
            graph,
            *length,
            "-c:v",
            "libx264",
            "-preset",
            "veryfast",
            "-b:v",
            "16M",
            path,
        )
    return path


def versus(title, ours, peer_name, peer):
    print(f"{title}: Skyloop {ours}; {peer_name} {peer}; {peer.seconds / ours.seconds:.2f}x", flush=True)

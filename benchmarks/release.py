"""Installing a wheel and a git URL into new environments outside the checkout, and using each as a newcomer would."""

import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from uv import find_uv_bin

from benchmarks.harness import ROOT, timed


def _serves(skyloop, folder, *command):
    process = subprocess.Popen(
        [skyloop, "-C", "skyloop-demo", *command, "--no-open"], cwd=folder, stdout=subprocess.PIPE, text=True
    )
    try:
        url = process.stdout.readline().strip()
        with httpx.Client(trust_env=False, timeout=120) as client:
            page = client.get(url).raise_for_status().text
            return page + (client.get(httpx.URL(url).join("/plugins")).text if command[0] == "browse" else "")
    finally:
        process.terminate()
        process.wait()


def _try(folder, requirement):
    timed(sys.executable, "-m", "venv", folder / "env")
    print(
        f"{requirement}: installing {timed(folder / 'env' / 'bin' / 'pip', 'install', requirement, cwd=folder)}",
        flush=True,
    )
    skyloop = folder / "env" / "bin" / "skyloop"
    print(f"demo: {timed(skyloop, 'demo', cwd=folder)}", flush=True)
    try:
        pushed = timed(skyloop, "-C", "skyloop-demo", "label", "--no-open", "--json", cwd=folder).json
        assert httpx.get(pushed["url"], follow_redirects=True, trust_env=False, timeout=60).is_success
    finally:
        timed(skyloop, "-C", "skyloop-demo", "label", "stop", cwd=folder)
    assert "more_like_this" in _serves(skyloop, folder, "browse", "run1")
    assert "<canvas" in _serves(skyloop, folder, "watch", next(folder.rglob("synthetic_01.mp4")))
    print(f"label pushed {pushed['created']} tasks; browse serves the plugin; watch serves its page", flush=True)


def release():
    for kind in ("wheel", "git"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if kind == "wheel":
                timed(find_uv_bin(), "build", "--out-dir", folder, ROOT)
            _try(folder, next(folder.glob("*.whl")) if kind == "wheel" else f"git+{ROOT.as_uri()}")

"""Installing the other tools, each away from Skyloop's own environment."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from uv import find_uv_bin

HOME = Path(__file__).resolve().parents[1] / ".peers"
QUIET = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": str(HOME),
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_MODE": "disabled",
}
_PACKAGES = {
    "vision": ["ultralytics", "imagededup", "globox"],
    "img2dataset": ["img2dataset"],
    "csrt": ["opencv-contrib-python-headless<5"],
}


def _run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True, env=os.environ | QUIET, stdout=subprocess.DEVNULL)


def python(name: str) -> Path:
    """The interpreter of a peer environment."""
    home = HOME / name
    program = home / "bin" / "python"
    if not (home / "installed").exists():
        _run(sys.executable, "-m", "venv", "--clear", home)
        if name == "vision":
            # It borrows our PyTorch, so that both sides run on the same one and 5 GB are saved.
            (next(home.glob("lib/*/site-packages")) / "skyloop.pth").write_text(sysconfig.get_path("purelib"))
            _run(program, "-m", "pip", "install", "--quiet", *_PACKAGES[name])
            (HOME / "Ultralytics").mkdir(exist_ok=True)
            fonts = [*home.rglob("DejaVuSans.ttf"), *Path(sysconfig.get_path("purelib")).rglob("DejaVuSans.ttf")]
            shutil.copy(fonts[0], HOME / "Ultralytics" / "Arial.ttf")
            _run(program, "-c", "from ultralytics import settings; settings.update(sync=False)")
        else:
            _run(find_uv_bin(), "pip", "install", "--quiet", "--python", program, *_PACKAGES[name])
        (home / "installed").touch()
    return program


def caffe(program: str) -> Path:
    """`caffe` or `convert_imageset` from conda-forge. That build needs an OpenCV which does not resolve beside it."""
    if not (HOME / "caffe" / "installed").exists():
        if not shutil.which("micromamba"):
            sys.exit("Real Caffe is installed with micromamba. Put that on the PATH first.")
        for folder, package in (("caffe", "caffe"), ("opencv", "libopencv=4.2")):
            _run(
                "micromamba",
                "create",
                "--yes",
                "--quiet",
                "--prefix",
                HOME / folder,
                "--channel",
                "conda-forge",
                package,
            )
        for library in ("core", "imgproc", "imgcodecs"):
            (HOME / "caffe" / "lib" / f"libopencv_{library}.so.4.2").symlink_to(
                HOME / "opencv" / "lib" / f"libopencv_{library}.so.4.2"
            )
        (HOME / "caffe" / "installed").touch()
    return HOME / "caffe" / "bin" / program


if __name__ == "__main__":
    python("vision")
    caffe("caffe")

"""Mangled and oversized files end in a message that names them, and never in a traceback."""

import json
import os
import random
import re
import resource
import shutil
import struct
import subprocess
import zlib
from contextlib import suppress

import pytest

from converters.convert import convert
from converters.export import write_dataset
from converters.formats.url_lists import read_url_list
from converters.plan import ExportOptions
from datatools.errors import SkyloopError
from tests.faults import SKYLOOP
from tests.making import flight, painted_dataset, photo, save

ODD = [
    b"",
    b"-1",
    b"1e999",
    b"NaN",
    b"null",
    b"[]",
    b"{}",
    b'"x"',
    b"true",
    b"99999999999999999999999",
    b"0",
    b"\x00",
    b"\xff",
    b"../..",
    b'"',
    b"<",
    b"\n",
]
TEXTS = {
    "cvat.xml": "<annotations><version>1.1</version><meta><task><size>3</size>"
    "<original_size><width>160</width><height>120</height></original_size></task></meta>"
    '<image id="0" name="a.png" width="160" height="120"><box label="drone" xtl="1" ytl="2" xbr="30" '
    'ybr="40" rotation="5"/></image>'
    '<track id="0" label="bird"><box frame="0" outside="0" xtl="1" ytl="2" xbr="30" ybr="40"/><box frame="2" '
    'outside="1" xtl="1" ytl="2" xbr="30" ybr="40"/></track></annotations>',
    "gt/gt.txt": "1,1,10,20,30,40,1,1,1\n2,1,12,20,30,40,1,1,1\n",
    "boxes.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,drone,0.1,0.5,0.2,0.6,0\n",
    "train.txt": "a.png 0\n000001.png 1\n",
    "clip.csv": "frame,label,x,y,w,h,track,score\n0,drone,1,2,30,40,1,1\n2,drone,1,2,30,40,1,1\n",
}


def mangled(data, rng):
    tokens = re.findall(rb'"[^"\n]*"|[\w.]+|.', data, re.S)
    index = rng.choice([i for i, token in enumerate(tokens) if len(token) > 1 or token.isdigit()])
    if rng.random() < 0.15:
        return b"".join(tokens[:index])
    quote = b'"' * (tokens[index][:1] == b'"' and rng.random() < 0.5)
    return b"".join([*tokens[:index], quote + rng.choice(ODD) + quote, *tokens[index + 1 :]])


@pytest.mark.parametrize("name", ["coco", "yolo", "voc", "csv", "label-studio", "lmdb", "grid", *TEXTS])
def test_a_mangled_file_is_read_or_refused(tmp_path, name):
    folder, rng = tmp_path / "data", random.Random(name)
    if name in TEXTS:
        files = [save(folder / name, TEXTS[name])]
        for image in () if name == "clip.csv" else ("a", "000001", "000002"):
            save(folder / f"{image}.png", photo(0))
        if name == "clip.csv":
            flight(folder / "clip.mp4", frames=3, label=None)
    else:
        options = ExportOptions(mirror="none", size=32 if name in ("lmdb", "grid") else None)
        write_dataset(painted_dataset(tmp_path / "images", 2), name, folder, options)
        if name not in ("lmdb", "grid"):
            for path in (folder / "manifest.json", *folder.rglob("records.csv")):
                path.unlink()
        files = sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".txt", ".xml", ".csv", ".yaml"))
        files = [path for path in files if len(path.read_bytes()) > 4]
    to = "hdf5" if name == "train.txt" else "csv"
    convert(folder, tmp_path / "out", to)
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 150))):
        original = (path := rng.choice(files)).read_bytes()
        path.write_bytes(mangled(original, rng))
        with suppress(SkyloopError):
            convert(folder, tmp_path / "out", to)
        path.write_bytes(original)


def test_a_mangled_url_list_is_read_or_refused(tmp_path):
    rng = random.Random(0)
    for text in (
        b"n01503061_1\thttp://a.invalid/1.jpg\nn01503061_2 http://a.invalid/2.jpg\n",
        b"url,class\nhttp://a.invalid/1.jpg,bird\n",
    ) * 100:
        with suppress(SkyloopError):
            assert len(list(read_url_list(save(tmp_path / "a.txt", mangled(text, rng))))) <= 4


def test_a_manifest_cannot_name_a_folder_outside(tmp_path):
    manifest = write_dataset(painted_dataset(tmp_path / "images", 2), "lmdb", tmp_path / "data", ExportOptions(size=32))
    shutil.move(tmp_path / "data" / "train", tmp_path / "elsewhere")
    save(tmp_path / "data" / "manifest.json", json.dumps(manifest | {"splits": {"../elsewhere": {}}}))
    with pytest.raises(SkyloopError, match="not a split"):
        convert(tmp_path / "data", tmp_path / "out", "coco")


def png_of(side):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(bytes(9)), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


@pytest.mark.parametrize(
    ("name", "content", "size", "message"),
    [
        ("a.json", '{"images": [], "annotations": [], "categories": []', 2**30 + 1, "over the limit"),
        ("a.xml", "<annotation><object>", 2**28 + 1, "over the limit"),
        (
            "a.json",
            '{"annotations": [], "images": [], "categories": [], "info": ' + "[" * 10**6,
            0,
            "nested too deeply",
        ),
        ("a.xml", "<annotation>" + "<object>" * 10**5 + "</object>" * 10**5 + "</annotation>", 0, "nested more than"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "bb">]><annotation><object>&b;</object></annotation>', 0, "entities"),
        ("bird/a.png", png_of(60_000), 0, "too many pixels"),
    ],
    ids=lambda value: str(value)[:16].encode("ascii", "ignore").decode(),
)
def test_input_past_a_limit_is_refused_within_a_gigabyte(tmp_path, name, content, size, message):
    with save(tmp_path / "data" / name, content).open("ab") as file:
        file.truncate(size or None)
    result = subprocess.run(
        [SKYLOOP, "convert", tmp_path / "data", tmp_path / "out", "--to", "coco"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
    )
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (1, True, False), (
        result.stderr
    )

"""Commands on catalogs of up to a million samples. The rows are made up, and no image file stands behind them."""

import os
import sys
import time

import numpy as np

from benchmarks.harness import DATA, WORK, fresh, skyloop, timed
from datatools.boxes import Boxes
from datatools.duplicates import COMPARED_UP_TO
from datatools.store.images import StoredImage
from datatools.store.labels import Label, add_labels
from datatools.store.project import CATALOG_FILE, Project
from datatools.store.sources import ensure_source
from pipelines.ingest.video_frames import KeptFrame
from pipelines.ingest.videos import insert_frames

_FRAMES_PER_VIDEO = 200
_FILL = f"""
    CREATE TEMP TABLE n AS WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c WHERE i < {{count}})
        SELECT i, (i - 1) / {_FRAMES_PER_VIDEO} + 1 AS video, (i - 1) % {_FRAMES_PER_VIDEO} AS frame FROM c;
    INSERT INTO sources SELECT DISTINCT video, 'video', video, video || '.mp4', '/gone/' || video, 2000, 30 FROM n;
    INSERT INTO recordings SELECT id, name FROM sources;
    INSERT INTO images SELECT i, lower(hex(randomblob(16))), 'jpg', 640, 512 FROM n;
    INSERT INTO samples (id, source_id, recording_id, image_id, name, frame, time_s)
        SELECT i, video, video, i, video || '_' || frame || '.jpg', 10 * frame, frame / 3.0 FROM n;
    INSERT INTO revisions (id, sample_id, channel, kind, origin, state, author, digest)
        SELECT i, i, 'file', 'boxes', 'imported', 'confirmed', 'file', '' FROM n WHERE video % 10;
    INSERT INTO boxes SELECT i, i, video % 4, 2 * frame, 100, 2 * frame + 40, 130, NULL, NULL, 0, NULL, 'imported'
        FROM n WHERE video % 10;
    UPDATE samples SET truth_id = id WHERE source_id % 10;"""
_PLAN = """
import sys
from converters.plan import ExportOptions, plan_split
from datatools.store.project import Project
from datatools.store.snapshots import take_snapshot
snapshot = take_snapshot(Project(sys.argv[1]))
[plan_split(s, list(snapshot.samples(s)), ExportOptions(size=256), training_set=True) for s in ("train", "val", "test")]
"""
_SEARCH = """
import sys, time, numpy as np
from pathlib import Path
from annotate.gallery.vectors import VectorStore
from train.embeddings.embedder import unit
store, rng = VectorStore(Path(sys.argv[1]), 768), np.random.default_rng(0)
centres, blur = rng.standard_normal((2, 10_000, 768), np.float32)
for start in range(0, int(sys.argv[2]), 10_000):
    store.append(range(start + 1, start + 10_001), vectors := unit(centres + 0.6 * np.roll(blur, start // 10_000, 0)))
began = time.perf_counter()
ids, near = store.near(vectors[7])
best = ids[np.argsort(-near @ vectors[7])[: len(store) // 10_000]]
print(f"{time.perf_counter() - began:.3f} s, finding {np.mean(best % 10_000 == 8):.0%} of the query's cluster")
"""


def made_up(count):
    """Each video has its own scenery, with a speck that moves."""
    project, rng = Project.create(fresh("scale"), ["drone", "bird", "airplane", "helicopter"]), np.random.default_rng(0)
    project.db.executescript(f"BEGIN; {_FILL.format(count=count)} COMMIT;")
    with project.transaction():
        for first in range(1, count, _FRAMES_PER_VIDEO):
            cells = np.tile(rng.integers(60, 200, 512) // np.repeat([1, 10], 256), (_FRAMES_PER_VIDEO, 1)).astype(
                np.uint8
            )
            cells[np.arange(_FRAMES_PER_VIDEO), 256 + np.arange(_FRAMES_PER_VIDEO)] = 90
            project.db.executemany("INSERT INTO fingerprints VALUES (?, ?)", enumerate(map(bytes, cells), first))
        project.remember(COMPARED_UP_TO, 0)
    project.close()
    return project.root


def scale():
    print(f"--help: {min(skyloop(None, '--help').seconds for _ in range(5)):.2f} s")
    for count in map(int, os.environ.get("COUNTS", "10000,100000,1000000").split(",")):
        root = made_up(count)
        commands = [["dedup"], ["split"], ["status"], ["list"], ["list", "--json"], ["snapshot"]]
        commands += [
            ["add", DATA / "clips" / "test" / "V_DRONE_010.mp4"],
            ["remove", "7.mp4"],
            ["exclude", 5],
            ["reclaim"],
        ]
        for command in commands:
            print(f"{count:,} samples, {' '.join(map(str, command))[:12]}: {skyloop(root, *command)}", flush=True)
        print(f"{count:,} samples, planning an export: {timed(sys.executable, '-c', _PLAN, root)}")
        fresh("vectors").mkdir()
        print(
            f"{count:,} crops, search: {timed(sys.executable, '-c', _SEARCH, WORK / 'vectors' / 'boxes', count).out}",
            flush=True,
        )
    fresh("scale"), fresh("vectors")


def writer():
    """How fast the one writer takes in what workers hand it: videos of 200 frames, each with a box."""
    project, began = Project(made_up(1_000_000)), time.perf_counter()
    size = (project.root / CATALOG_FILE).stat().st_size
    for video in range(100):
        images = (StoredImage(os.urandom(16).hex(), "jpg", 640, 512, os.urandom(512)) for _ in range(_FRAMES_PER_VIDEO))
        with project.transaction():
            source = ensure_source(project, "video", WORK / f"new{video}.mp4", identity=f"new{video}")
            insert_frames(project, source, "new", (KeptFrame(i, i / 30, image) for i, image in enumerate(images)))
            ids = project.column("SELECT id FROM samples WHERE source_id = ?", source)
            labels = [Label(key, Boxes([1, 2, 30, 40], [0]), "imported", "CSV", "file") for key in ids]
            add_labels(project, labels, project.classes)
    rate = 100 * _FRAMES_PER_VIDEO / (time.perf_counter() - began)
    print(f"Into a million samples, of {size / 1e6:.0f} bytes each: {rate:.0f} labelled frames a second")
    fresh("scale")

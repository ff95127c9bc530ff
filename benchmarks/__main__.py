"""`python -m benchmarks [NAME...]`. Run it on an otherwise idle machine."""

import sys
from importlib import import_module

BENCHMARKS = {
    "dedup": "ingesting.dedup",
    "ingest": "ingesting.ingest",
    "copies": "ingesting.copies",
    "fetch": "fetching.fetch",
    "lmdb": "converting.lmdb",
    "convert": "converting.convert",
    "convert-large": "converting.convert_large",
    "formats": "converting.formats",
    "eval": "evaluating.evaluate",
    "browse": "evaluating.browse",
    "pull": "labelling.pull",
    "train": "training.clips",
    "train-yolo": "training.peer",
    "train-budgets": "training.budgets",
    "train-others": "training.others",
    "predict": "training.predict",
    "corners": "training.corners",
    "corner-table": "training.corner_table",
    "anchors": "training.anchors",
    "train-long": "training.long",
    "checks": "labelling.checks",
    "track": "tracking.track",
    "cam": "proposing.cam",
    "cold-start": "proposing.cold_start",
    "watch": "proposing.watch",
    "effort": "effort.effort",
    "effort-150": "effort.headline",
    "gallery": "naming.gallery",
    "gallery-speed": "naming.gallery_speed",
    "committee": "naming.committee",
    "contours": "naming.contours",
    "vouching": "naming.vouching",
    "scale": "scale.scale",
    "writer": "scale.writer",
    "faults": "faults.faults",
    "release": "release.release",
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"There is no benchmark {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name}", flush=True)
    module, _, function = BENCHMARKS[name].partition(".")
    getattr(import_module(f"benchmarks.{module}"), function)()

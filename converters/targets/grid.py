"""Grid targets: the corner codes and the anchor grid, over JPEG records in an LMDB."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from converters.plan import Plan
from converters.targets.fitness import anchor_report, choose_anchor_grid, corner_report
from converters.targets.lmdb import write_splits


def write(plan: Plan, folder: Path) -> dict[str, Any]:
    anchors = choose_anchor_grid(plan)
    write_splits(plan, folder, plan.options.encoding or "jpg", anchors)
    corner, anchor = corner_report(plan), anchor_report(plan, anchors)
    return corner | anchor | {"anchor_codec": asdict(anchors), "advice": corner["advice"] + anchor["advice"]}

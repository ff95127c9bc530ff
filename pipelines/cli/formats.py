"""Commands that read and write datasets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from converters.registry import READABLE, WRITABLE
from pipelines.cli.common import (
    GivenSplit,
    Json,
    Ray,
    Tags,
    argument,
    hint,
    open_project,
    option,
    parse_numbers,
    parse_pairs,
    print_counts,
    print_json,
    print_table,
    say,
)
from pipelines.cli.ingest import finish

if TYPE_CHECKING:
    from converters.read import ReadOptions

commands = typer.Typer()

Source = Annotated[Path, argument("A dataset's folder, or one label file.")]
Out = Annotated[Path, argument("A new folder, or an earlier export to replace.")]
FormatName = Annotated[str | None, option(f"Needed only where several are found: {', '.join(READABLE)}.", "--format")]
Images = Annotated[Path | None, option("Where the images are, if not with the labels.")]
Renames = Annotated[list[str] | None, option("Rename or merge a class, as uav=drone. Repeatable.", "--rename")]
Drops = Annotated[list[str] | None, option("Leave out a class. Repeatable.", "--drop")]
VocPixels = Annotated[str, option("How VOC files count pixels: standard, zero-based or shifted.")]
Size = Annotated[
    int | None,
    option("The side of the square images; by default 256 in training sets, more for small objects in grid."),
]
Fit = Annotated[str, option("How images get that size: stretch, letterbox, crop or tile.")]
Gray = Annotated[bool, option("One grey channel.", "--gray")]
Grid = Annotated[int | None, option("Cells per side; by default 10 for corners, and size / 16 for anchors.")]
Encoding = Annotated[str | None, option("LMDB records: raw, jpg or png.")]
Seed = Annotated[int, option("For shuffling and crops.")]
Preview = Annotated[bool, option("Draw boxes from the written files into preview.jpg.", "--preview")]


def _read_options(
    name: str | None,
    images: Path | None,
    renames: list[str] | None,
    drops: list[str] | None,
    pixels: str,
    **more: Any,
) -> "ReadOptions":
    from converters.read import ReadOptions

    return ReadOptions(
        name,
        images,
        rename={**parse_pairs("--rename", renames), **dict.fromkeys(drops or ())},
        voc_pixels=pixels,
        **more,
    )


def _print_manifest(manifest: dict[str, Any], out: Path, as_json: bool) -> None:
    if as_json:
        print_json(manifest)
    else:
        size = manifest["options"]["size"]
        print(f"Wrote {manifest['format']} to {out}" + (f", at {size} px" if size else ""))
        rows = [
            [name, split["samples"], split["records"], sum(split["boxes"].values())]
            for name, split in manifest["splits"].items()
        ]
        print_table(["split", "samples", "records", "boxes"], rows)
        grids = {
            name: manifest[name] for name in ("corner_grid", "anchor_grid") if "best_iou" in manifest.get(name, ())
        }
        if grids:
            rows = [
                [name.replace("_", " "), f"{g['grid']}x{g['grid']}", g["best_iou"], g["boxes_lost"]]
                for name, g in grids.items()
            ]
            print_table(["", "cells", "best IoU", "boxes lost"], rows, "Targets")
        print_counts("Left out or changed", manifest["left_out"])
    if "leaked" in manifest["splits"]:
        say(
            "Warning: the frames in leaked/ share a recording or a duplicate with another split. "
            "`skyloop check` names them."
        )
    for advice in manifest["advice"]:
        say(f"Warning: {advice}")


@commands.command("import")
def import_(
    path: Source,
    split: GivenSplit = None,
    format_name: FormatName = None,
    images: Images = None,
    renames: Renames = None,
    drops: Drops = None,
    voc_pixels: VocPixels = "standard",
    tags: Tags = None,
    as_json: Json = False,
) -> None:
    """Bring in a labelled dataset with its images. The format is recognised.

    Example: skyloop import roboflow-export/ --rename uav=drone
    """
    from pipelines.ingest.datasets import import_dataset

    project, reading = open_project(), _read_options(format_name, images, renames, drops, voc_pixels)
    finish(project, import_dataset(project, path, reading, split=split, tags=parse_pairs("--tag", tags)), as_json)


@commands.command()
def export(
    format_name: Annotated[str, typer.Argument(metavar="FORMAT", help=f"{', '.join(WRITABLE)}.")],
    out: Out,
    split: Annotated[str, option("train, val, test or all.")] = "all",
    size: Size = None,
    fit: Fit = "stretch",
    gray: Gray = False,
    grid: Grid = None,
    mirror: Annotated[str, option("Mirror the train split: left-right, up-down or both.")] = "left-right",
    no_mirror: Annotated[bool, option("Mirror nothing.", "--no-mirror")] = False,
    encoding: Encoding = None,
    ssd: Annotated[bool, option("Write SSD's AnnotatedDatum, with all boxes.", "--ssd")] = False,
    box: Annotated[str, option("The box that one-box targets take: largest, first or central.")] = "largest",
    anchors: Annotated[str, option("How many to fit, or their sizes in pixels, as 16x12,40x30.")] = "3",
    anchor_sizes: Annotated[str, option("Code sizes as log (of the ratio to the anchor) or cell.")] = "log",
    fill: Annotated[str, option("With --fit crop: the share of the width that the object fills.")] = "0.25-0.7",
    overlap: Annotated[float, option("With --fit tile: the share that neighbours have in common.")] = 0.2,
    resample: Annotated[str, option("smooth, or caffe to resize exactly as convert_imageset does.")] = "smooth",
    snapshot: Annotated[str | None, option("Export an earlier snapshot.")] = None,
    seed: Seed = 0,
    preview: Preview = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Write the labelled frames as a training set or dataset, one subfolder per split.

    Example: skyloop export lmdb out/lmdb --gray --preview
    """
    from converters.export import export
    from converters.plan import ExportOptions

    options = ExportOptions(
        size=size,
        fit=fit,
        gray=gray,
        grid=grid,
        mirror="none" if no_mirror else mirror,
        encoding=encoding,
        ssd=ssd,
        box=box,
        anchors=int(anchors)
        if anchors.isdecimal()
        else tuple(parse_numbers("--anchors", a, "x", 2, "16x12,40x30") for a in anchors.split(",")),
        anchor_sizes=anchor_sizes,
        fill=parse_numbers("--fill", fill, "-", 2, "0.25-0.7"),
        overlap=overlap,
        resample=resample,
        seed=seed,
        preview=preview,
    )
    _print_manifest(export(open_project(), format_name, out, options, split=split, snapshot=snapshot), out, as_json)
    hint("train")


@commands.command()
def convert(
    source: Source,
    out: Out,
    to: Annotated[str, option(f"{', '.join(WRITABLE)}.")],
    format_name: FormatName = None,
    images: Images = None,
    image_size: Annotated[
        str | None, option("The size of all images, as 640x480, where neither they nor the labels give it.")
    ] = None,
    classes: Annotated[str, option("The class order, which also names bare class ids.")] = "",
    renames: Renames = None,
    drops: Drops = None,
    voc_pixels: VocPixels = "standard",
    size: Size = None,
    fit: Fit = "stretch",
    gray: Gray = False,
    grid: Grid = None,
    encoding: Encoding = None,
    seed: Seed = 0,
    preview: Preview = False,
    as_json: Json = False,
) -> None:
    """Convert a dataset to another format. Needs no project.

    Example: skyloop convert instances.json out/voc --to voc
    """
    from converters.convert import convert
    from converters.plan import ExportOptions

    known = tuple(name for name in classes.split(",") if name.strip())
    size_wh = parse_numbers("--image-size", image_size, "x", 2, "640x480") if image_size else None
    reading = _read_options(format_name, images, renames, drops, voc_pixels, classes=known, image_size=size_wh)
    writing = ExportOptions(
        size=size, fit=fit, gray=gray, grid=grid, mirror="none", encoding=encoding, seed=seed, preview=preview
    )
    _print_manifest(convert(source, out, to, reading, writing), out, as_json)

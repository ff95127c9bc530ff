"""Writing a dataset in any format: whole or not at all, and the same bytes every time."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from converters.manifest import FOLDERS, LEAKED, UNSPLIT, is_export, write_manifest
from converters.plan import ExportOptions, Plan, plan_split
from converters.registry import FORMATS, TRAINING_SETS, WRITABLE, Format
from converters.targets.fitness import DEFAULT_SIZE, size_for_small_objects
from datatools.errors import InputError, require_choice
from datatools.files import whole_folder
from datatools.samples import SPLITS, Dataset, Sample, count_by_reason
from datatools.store.project import Project


def _reason_to_omit(sample: Sample, format_name: str, options: ExportOptions) -> str | None:
    if sample.path is None and (format_name in TRAINING_SETS or options.size):
        return "label without an image"
    if sample.label_state == "unlabelled" and format_name != "label-studio":
        return "not labelled"
    # Anywhere else, an image without boxes would be read as showing nothing.
    if sample.label_state == "class_only" and (options.ssd or format_name not in ("lmdb", "hdf5", "label-studio")):
        return "has a class but no box"
    return None


def _require_free(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir() or (any(out.iterdir()) and not is_export(out)):
        raise InputError(out, "something other than an earlier export is there", "Choose a new or empty folder.")
    ours = {*FOLDERS, "manifest.json", "data.yaml", "label_config.xml", "preview.jpg"}
    if foreign := sorted(path.name for path in out.iterdir() if path.name not in ours and path.name[0] != "."):
        raise InputError(
            out, f"replacing this export would delete {foreign[0]}", "Move that away, or choose a new folder."
        )


def write_dataset(
    dataset: Dataset,
    format_name: str,
    out: Path | str,
    options: ExportOptions | None = None,
    *,
    snapshot: str | None = None,
) -> dict[str, Any]:
    """Write one subfolder per split, and return the manifest. An earlier export at `out` is replaced."""
    require_choice("format", format_name, WRITABLE)
    out, options = Path(out), options or ExportOptions()
    _require_free(out)
    left_out = Counter(count_by_reason(dataset.skips))
    by_split: dict[str, list[Sample]] = {name: [] for name in FOLDERS}
    for sample in dataset.samples:
        if reason := _reason_to_omit(sample, format_name, options):
            left_out[reason] += 1
        else:
            by_split[sample.split or UNSPLIT].append(sample)
    if format_name == "label-studio":
        options = replace(options, mirror="none")
    if options.size is None and (format_name in TRAINING_SETS or options.fit != "stretch"):
        fits_objects = format_name == "grid" and options.fit in ("stretch", "letterbox")
        first = next(filter(None, by_split.values()), [])
        size = size_for_small_objects(first) if fits_objects else 640 if options.fit == "tile" else DEFAULT_SIZE
        options = replace(options, size=size)
    splits = [
        plan_split(name, samples, options, training_set=format_name in TRAINING_SETS)
        for name, samples in by_split.items()
    ]
    plan = Plan(dataset.classes, [split for split in splits if split.groups], options, left_out)
    if not plan.splits:
        why = "".join(f"; {count} left out: {reason}" for reason, count in left_out.items())
        raise InputError(
            out,
            f"there is nothing to write{why}",
            "Label some frames first, or name the images with --images.",
        )

    with whole_folder(out) as folder:
        for split in plan.splits:
            (folder / split.name).mkdir()
        extra = Format.load(FORMATS[format_name].writer).write(plan, folder)
        manifest = write_manifest(folder, format_name, plan, snapshot, extra or {})
        if options.preview:
            from converters.preview import write_preview

            write_preview(folder, manifest)
    return manifest


def export(
    project: Project,
    format_name: str,
    out: Path | str,
    options: ExportOptions | None = None,
    *,
    split: str = "all",
    snapshot: str | None = None,
) -> dict[str, Any]:
    """Export a project as it is now, or as an earlier snapshot froze it."""
    from datatools.store.snapshots import open_snapshot, take_snapshot

    require_choice("format", format_name, WRITABLE)
    require_choice("--split", split, (*SPLITS, "all"))
    frozen = open_snapshot(project, snapshot) if snapshot else take_snapshot(project)
    wanted = None if split == "all" else split
    # Frames that leak are kept out of val and test, where another trainer would score on them, but are not lost.
    samples = [
        *frozen.samples(wanted),
        *(replace(sample, split=LEAKED) for sample in frozen.samples(wanted, leaked=True)),
    ]
    return write_dataset(Dataset(frozen.classes, samples), format_name, out, options, snapshot=frozen.name)

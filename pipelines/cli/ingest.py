"""Commands that bring footage into a project."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from datatools.errors import InputError
from pipelines.cli.common import (
    GivenSplit,
    Json,
    Ray,
    Tags,
    argument,
    exit_on,
    hint_next,
    open_project,
    option,
    parse_numbers,
    parse_pairs,
    print_counts,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from datatools.store.project import Project
    from pipelines.ingest.options import AddReport

commands = typer.Typer()
_TIMELINES_AFTER_ADD = 12

Every = Annotated[int | None, option("Keep frames 0, N, 2N... instead of the distinct ones.", metavar="N")]
Sensitivity = Annotated[float, option("Above 1 keeps more frames, below 1 fewer.")]
Budget = Annotated[int | None, option("Keep at most this many frames of each video.")]
Ranges = Annotated[list[str] | None, option("Only this time, as 10-25 or 1:30-2:00 or 90-. Repeatable.", "--range")]
Masks = Annotated[
    list[str] | None, option("Disregard changes in x,y,width,height, such as a clock. Repeatable.", "--mask")
]


def _seconds(text: str) -> tuple[float, float]:
    def moment(part: str) -> float:
        return sum(float(value) * 60**power for power, value in enumerate(reversed(part.split(":"))))

    try:
        start, end = text.split("-")
        return moment(start or "0"), moment(end) if end else math.inf
    except ValueError:
        raise InputError("--range", f"{text!r} cannot be read", "Write it like 10-25, 1:30-2:00 or 90-.") from None


def _masks(texts: list[str] | None) -> tuple[tuple[int, int, int, int], ...]:
    areas = (parse_numbers("--mask", text, ",", 4, "0,0,300,40") for text in texts or ())
    return tuple((round(x), round(y), round(width), round(height)) for x, y, width, height in areas)


def finish(project: "Project", report: "AddReport", as_json: bool) -> None:
    if as_json:
        print_json(vars(report))
    else:
        print(f"Added {report.added:,} of {report.seen:,} frames and images; {report.labelled:,} got labels.")
        if 0 < len(report.videos) <= _TIMELINES_AFTER_ADD:
            _print_timelines(project, report.videos)
        if report.new_classes:
            print(f"New classes: {', '.join(report.new_classes)}")
        print_counts("Left out or changed (`list --skipped` names each)", report.skipped)
    exit_on(report.failures)
    hint_next(project)


def _print_timelines(project: "Project", names: list[str]) -> None:
    from pipelines.status import list_sources
    from pipelines.timeline import text_timeline

    rows = [
        [s["name"], s["kept"], s["frames"], f"|{text_timeline(project, s['name'])}|"]
        for s in list_sources(project, names)
    ]
    print_table(["video", "kept", "of", "when"], rows)


@commands.command()
def add(
    paths: Annotated[list[Path], argument("Videos, images, and folders of them.")],
    split: GivenSplit = None,
    every: Every = None,
    keep_all: Annotated[bool, option("Keep every frame.", "--keep-all")] = False,
    empty: Annotated[bool, option("Declare that the footage shows no object.", "--empty")] = False,
    labels: Annotated[str, option("Frames without a row are empty (full), unknown (keyframes), or auto.")] = "auto",
    sensitivity: Sensitivity = 1.0,
    budget: Budget = None,
    ranges: Ranges = None,
    masks: Masks = None,
    lossless: Annotated[bool, option("Store frames as PNG, not as JPEG at quality 95.", "--lossless")] = False,
    tags: Tags = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Add footage, keeping the frames that show something new. A CSV beside a video is read with it.

    Example: skyloop add flights/ --tag site=harbour
    """
    from pipelines.ingest.add import add
    from pipelines.ingest.options import AddOptions

    if keep_all and every not in (None, 1):
        raise InputError("--keep-all", "--every is given too", "Give one of the two.")
    spans = tuple(map(_seconds, ranges or ()))
    options = AddOptions(
        split,
        1 if keep_all else every,
        empty,
        labels,
        sensitivity,
        budget,
        spans,
        _masks(masks),
        lossless,
        parse_pairs("--tag", tags),
    )
    project = open_project()
    finish(project, add(project, paths, options), as_json)


@commands.command()
def more(
    source: Annotated[str, argument("A video's name, from `list --sources`.")],
    every: Every = None,
    sensitivity: Sensitivity = 2.0,
    budget: Budget = None,
    ranges: Ranges = None,
    masks: Masks = None,
    as_json: Json = False,
) -> None:
    """Take more frames from a video that is in the project.

    Example: skyloop more flight.mp4 --range 40-45 --every 2
    """
    from pipelines.ingest.add import add_more
    from pipelines.ingest.options import AddOptions

    options = AddOptions(
        every=every,
        sensitivity=sensitivity,
        budget=budget,
        ranges_s=tuple(map(_seconds, ranges or ())),
        masks_xywh=_masks(masks),
    )
    project = open_project()
    finish(project, add_more(project, source, options), as_json)


@commands.command()
def timeline(
    source: Annotated[str | None, argument("One source; by default all videos.")] = None,
    out: Annotated[Path | None, option("Where to write that source's contact sheet.")] = None,
) -> None:
    """Show when frames were kept. For one source, also write a contact sheet.

    Example: skyloop timeline flight.mp4
    """
    from datatools.files import safe_name
    from pipelines.timeline import write_contact_sheet

    project = open_project()
    if source is None:
        _print_timelines(project, project.column("SELECT name FROM sources WHERE kind = 'video'"))
        return
    out = out or project.root / "sheets" / f"{safe_name(source)}.jpg"
    write_contact_sheet(project, source, out)
    print(out)


@commands.command()
def fetch(
    url_list: Annotated[Path, argument("An ImageNet list or a CSV with a URL column, plain or .gz.")],
    class_name: Annotated[str | None, option("The class that the images show.", "--class")] = None,
    empty: Annotated[bool, option("Declare that they show none of the classes.", "--empty")] = False,
    synsets: Annotated[
        list[str] | None,
        option("Take only this synset, by id or name, as airliner=airplane. Repeatable.", "--synset"),
    ] = None,
    synset_names: Annotated[Path | None, option("A table of synset ids and names to use.")] = None,
    per_class: Annotated[int | None, option("Stop at this many images of each class.")] = None,
    boxes: Annotated[Path | None, option("A folder of ImageNet box XML.")] = None,
    split: GivenSplit = None,
    connections: Annotated[int | None, option("Connections at once; by default 64, and 4 to one host.")] = None,
    timeout: Annotated[float, option("Seconds of silence before giving up; three times that in all.")] = 20,
    max_megabytes: Annotated[float, option("Refuse larger downloads.")] = 25,
    retries: Annotated[int, option("Further attempts after a passing fault.")] = 2,
    retry: Annotated[bool, option("Try again the URLs whose fault may have passed.", "--retry")] = False,
    allow_private: Annotated[
        bool, option("Allow addresses on this machine and in private networks.", "--allow-private")
    ] = False,
    tags: Tags = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Download a URL list. Running it again resumes.

    Example: skyloop fetch fall11_urls.txt --synset n01503061=bird --per-class 500
    """
    from datatools.fetching.download import Limits
    from pipelines.ingest.url_lists import fetch
    from pipelines.ingest.url_worker import FetchOptions

    limits = Limits(connections, timeout, max_megabytes, retries, allow_private)
    wanted = {key: name or None for key, name in parse_pairs("--synset", synsets, value_needed=False).items()}
    options = FetchOptions(
        class_name,
        empty,
        wanted,
        synset_names,
        per_class,
        boxes,
        split,
        retry,
        limits,
        parse_pairs("--tag", tags),
    )
    project = open_project()
    finish(project, fetch(project, url_list, options), as_json)

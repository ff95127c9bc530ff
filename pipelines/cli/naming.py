"""Commands that name crops: the gallery and the committee."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pipelines.cli.common import Json, argument, exit_on, hint, open_project, option, print_json, print_records, say

gallery_commands = typer.Typer(help="Name objects after their nearest reference image.", no_args_is_help=True)
committee_commands = typer.Typer(help="Name objects or abstain, at a bounded error rate.", no_args_is_help=True)

Images = Annotated[list[Path], argument("Images, and folders of them.")]
Examples = Annotated[Path | None, argument("A folder per class; by default the project's boxes.")]


@gallery_commands.command()
def add(
    paths: Annotated[
        list[Path] | None, argument("A folder per class, or images; by default some of the project's boxes.")
    ] = None,
    class_name: Annotated[str | None, option("The class of all these images.", "--class")] = None,
    held_back: Annotated[
        bool, option("Use them only to calibrate the distance for unknown objects.", "--held-back")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add reference images. One is enough for a new class.

    Example: skyloop gallery add mavic.jpg --class mavic
    """
    from annotate.gallery.gallery import add_references

    added, failures = add_references(open_project(), paths or (), class_name, held_back=held_back)
    print_json({"added": added, "failures": failures}) if as_json else print(f"Added {added} images to the gallery.")
    exit_on(failures)
    hint("gallery match IMAGE")


@gallery_commands.command()
def match(paths: Images, as_json: Json = False) -> None:
    """Name each image after its nearest reference."""
    from annotate.examples import readable_images
    from annotate.gallery.gallery import Gallery

    gallery, files, failures = Gallery(open_project()), list[Path](), list[str]()
    matches = gallery.match(readable_images(paths, files, failures))
    print_records([{"path": str(file), **asdict(found)} for file, found in zip(files, matches, strict=True)], as_json)
    if gallery.max_distance is None:
        say("No held-back images calibrate a distance, so each image gets its nearest class and none is unknown.")
    exit_on(failures)


@gallery_commands.command("list")
def list_(as_json: Json = False) -> None:
    """List the gallery's classes."""
    from annotate.gallery.gallery import list_references

    print_records(list_references(open_project()), as_json)


@gallery_commands.command()
def remove(name: Annotated[str, argument("A class, or a reference image's file name.")]) -> None:
    """Remove references."""
    from annotate.gallery.gallery import remove_references

    print(f"Removed {remove_references(open_project(), name)} images from the gallery.")


@gallery_commands.command()
def similar(paths: Images, count: Annotated[int, option("How many to list.")] = 20, as_json: Json = False) -> None:
    """List the project's boxes that look most like these images."""
    from annotate.examples import image_files
    from annotate.gallery.embedding import Embedding
    from datatools.errors import require_range
    from datatools.images import read_any_image

    require_range("--count", count, 1, 2000)
    found = Embedding(open_project()).more_like(
        (read_any_image(file) for path in paths for file in image_files(path)), count
    )
    print_records(
        [{"id": box.sample_id, "name": box.name, "label": box.label, "similarity": near} for box, near in found],
        as_json,
    )


@gallery_commands.command()
def train(
    folder: Examples = None,
    loss: Annotated[str, option("proxy-nca, triplet or margin.")] = "proxy-nca",
    backbone: Annotated[str | None, option("A timm model; by default DINOv2-small.")] = None,
    size: Annotated[int, option("The length of the vectors.")] = 384,
    steps: Annotated[int | None, option("By default 150, or 1,000 with --whole.")] = None,
    whole: Annotated[bool, option("Train the whole network, not only its last layer.", "--whole")] = False,
    seed: Annotated[int, option("For the weights and the order of the data.")] = 0,
    as_json: Json = False,
) -> None:
    """Tune the embedding, and calibrate the distance for unknown objects."""
    from train.embeddings.settings import TuneSettings

    project, settings = open_project(), TuneSettings(loss, backbone or TuneSettings.backbone, size, steps, whole, seed)
    from annotate.gallery.training import train_gallery

    result = train_gallery(project, folder, settings)
    print_json(result) if as_json else print_records([result], False)
    hint("gallery match IMAGE" if project.value("SELECT 1 FROM gallery WHERE NOT held_back") else "gallery add")


@gallery_commands.command()
def table(
    folders: Annotated[list[Path], argument("Data sets, each with a folder per class.")],
    backbones: Annotated[list[str] | None, option("A timm model. Repeatable.", "--backbone")] = None,
    sizes: Annotated[list[int] | None, option("A length of the vectors. Repeatable.", "--size")] = None,
    as_json: Json = False,
) -> None:
    """Score each loss, backbone and size on classes that the tuning never saw."""
    from annotate.gallery.table import BACKBONES, SIZES, gallery_table

    print_records(
        [row for folder in folders for row in gallery_table(folder, backbones or BACKBONES, sizes or SIZES)], as_json
    )


@committee_commands.command()
def fit(
    folder: Examples = None,
    max_error: Annotated[float, option("The expected share of wrong answers among the answers.")] = 0.02,
    members: Annotated[int, option("How many networks.")] = 11,
    kind: Annotated[str, option("What they look at: embedding or contour.", "--input")] = "embedding",
    judge: Annotated[str, option("committee; or auto, which takes one model where that answers more.")] = "auto",
    as_json: Json = False,
) -> None:
    """Train a committee, and find how firm its answers must be.

    Example: skyloop committee fit crops/ --max-error 0.02
    """
    from annotate.committee.bound import Bound
    from annotate.committee.committee import fit_committee

    record = fit_committee(open_project(), folder, max_error=max_error, members=members, kind=kind, judge=judge).record
    if as_json:
        print_json(record)
    else:
        print(f"Cross-validated on {record['examples']:,} examples in {record['recordings']:,} groups:")
        print_records(
            [{"judge": name, "answered": b["answered"], "wrong": b["wrong"]} for name, b in record["compared"].items()],
            False,
        )
        print(f"The judge is: {record['judge']}.")
        if rasch := record["rasch"]:
            print(
                f"Rasch abilities run from {min(rasch['abilities'])} to {max(rasch['abilities'])}. "
                "The hardest task that "
                f"some member solves 19 times in 20 has difficulty {rasch['hardest_task']:.1f}; "
                f"{rasch['members_for_95_percent_of_tasks']} members would reach 95% of these tasks."
            )
    if record["needed"]:
        advice = Bound(**record["compared"][record["judge"]]).shortfall(max_error)
        say(f"These labels cannot support {max_error:.1%} wrong, so it will always abstain. {advice}")
    hint("committee classify IMAGE")


@committee_commands.command()
def classify(paths: Images, as_json: Json = False) -> None:
    """Name each image, or abstain."""
    from annotate.committee.committee import Committee
    from annotate.examples import readable_images

    files, failures = list[Path](), list[str]()
    answers = Committee.load(open_project()).classify(readable_images(paths, files, failures))
    print_records(
        [
            {"path": str(file), "label": label, "firmness": firm}
            for file, (label, firm) in zip(files, answers, strict=True)
        ],
        as_json,
    )
    exit_on(failures)

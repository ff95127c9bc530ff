"""Which of ImageNet's 1,000 classes stand for a project's class."""

from collections.abc import Mapping, Sequence
from functools import cache

from datatools.errors import InputError

# Everyday words that ImageNet divides into kinds or spells otherwise, with its output numbers.
_FAMILIES: dict[str, Sequence[int]] = {
    "bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
    "dog": range(151, 269),
    "cat": range(281, 286),
    "airplane aeroplane plane aircraft jet": (404, 895, 908),
    "balloon": (417, 405),
    "boat ship": (403, 472, 484, 510, 554, 576, 625, 628, 724, 780, 814, 871, 914),
    "car": (407, 436, 468, 511, 609, 627, 656, 661, 751, 817),
    "truck lorry": (555, 569, 675, 717, 864, 867),
    "bus": (654, 779, 874),
    "train": (466, 547, 565, 705, 820, 829),
    "bicycle bike": (444, 671),
    "motorbike motorcycle": (665, 670),
    "horse": (339,),
    "cow cattle": (345, 346, 347),
    "sheep": (348, 349),
    "bottle": (440, 737, 898, 907),
    "chair": (423, 559, 765, 857),
    "sofa couch": (831,),
    "table diningtable": (532,),
    "pottedplant": (738,),
    "tv tvmonitor": (664, 782, 851),
}


@cache
def imagenet_classes() -> list[tuple[str, list[str]]]:
    """Each output's synset id and names."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return [(synset, info.label_name_to_description(synset).split(", ")) for synset in info.label_names()]


def outputs_for(name: str, chosen: Mapping[str, Sequence[str]]) -> list[int]:
    """The outputs for a class; none where ImageNet has nothing like it. `chosen` gives synset ids or names."""
    given = next((words for key, words in chosen.items() if key.casefold() == name.casefold()), None)
    outputs: list[int] = []
    for word in [given] if isinstance(given, str) else given or [name]:
        key = str(word).casefold().replace("_", " ")
        found = next((list(family) for words, family in _FAMILIES.items() if key in words.split()), None) or [
            index
            for index, (synset, names) in enumerate(imagenet_classes())
            if key in (synset, *map(str.casefold, names))
        ]
        if given and not found:
            raise InputError(
                f"[synsets] {name}", f"{word!r} is none of ImageNet's 1,000 classes", "Give an id such as n02690373."
            )
        outputs += found
    return outputs

"""Everything that gets boxes onto frames or shows them to a person."""

from importlib.util import find_spec

_train = find_spec("train")
if _train is not None and _train.submodule_search_locations is None:
    raise ImportError(
        f"{_train.origin} hides Skyloop's `train` package. Rename that script, for example to train_model.py."
    )

"""The errors that Skyloop raises on purpose."""


class SkyloopError(Exception):
    """A fault that the user can put right. It says where, why, and what to do."""

    def __init__(self, where: object, cause: str, fix: str) -> None:
        super().__init__(str(where), cause, fix)
        self.where, self.cause, self.fix = str(where), cause, fix

    def __str__(self) -> str:
        return f"{self.where}: {self.cause.rstrip('.')}. {self.fix}"


class InputError(SkyloopError):
    """A file or an argument cannot be used."""


class ProjectError(SkyloopError):
    """The project is missing, too new, or not ready for this step."""


class ServiceError(SkyloopError):
    """A server or a download that the step needs has failed."""


def require_choice(option: str, value: object, choices: "tuple[str, ...] | list[str]") -> None:
    """Refuse `value` unless it is one of `choices`."""
    if value not in choices:
        raise InputError(option, f"{value!r} is not known", f"Choose from: {', '.join(choices)}.")


def require_range(option: str, value: float | None, low: float, high: float = float("inf")) -> None:
    """Refuse `value` outside `low` to `high`, both included. None passes."""
    if value is not None and not low <= value <= high:
        allowed = f"{low:g} or more" if high == float("inf") else f"from {low:g} to {high:g}"
        raise InputError(option, f"{value:g} is out of range", f"Give a value {allowed}.")

"""Expected failures. Each message gives the cause and the next step."""

from collections.abc import Collection


class HfkitError(Exception):
    """A failure that the input did not cause, such as insufficient memory or a write error."""

    exit_status = 1


class InputError(HfkitError, ValueError):
    """An invalid argument or invalid input data."""

    exit_status = 2


class UnlabeledError(InputError):
    """A table has no gold labels, as is common in a benchmark's test split."""


class UnavailableError(HfkitError):
    """A model or a dataset could not be downloaded from the Hub."""


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Raise InputError unless `value` is in `choices`. The message names `option`."""
    if value not in choices:
        raise InputError(f"{option} cannot be {value!r}. Choose from: {', '.join(choices)}.")


def format_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, for embedding in another message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".: ") if lines else type(error).__name__


def check_limit(limit: int | None, option: str = "--limit") -> None:
    """Raise InputError unless `limit` is None or positive. The message names `option`."""
    if limit is not None and limit < 1:
        raise InputError(f"{option} must be at least 1, not {limit}.")

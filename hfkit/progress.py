"""Progress output on standard error, which is off by default, and message formatting."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# None outside `verbose`.
_LOGGED_NOTES: ContextVar[set[str] | None] = ContextVar("logged_notes", default=None)
# Control characters, and the bidirectional overrides that would reorder the rest of a line.
_CONTROL_CHARS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@contextmanager
def verbose() -> Iterator[None]:
    """Show progress for the hfkit calls made inside the block."""
    token = _LOGGED_NOTES.set(set())
    try:
        yield
    finally:
        _LOGGED_NOTES.reset(token)


def is_verbose() -> bool:
    """Return whether this is the main process and inside a `verbose` block."""
    return _LOGGED_NOTES.get() is not None and is_main_process()


def get_world_size() -> int:
    """Return the number of processes that a distributed launcher started, or 1."""
    return int(os.environ.get("WORLD_SIZE", 1))


def is_main_process() -> bool:
    """Return whether this is rank 0, the only process that logs and writes files."""
    return os.environ.get("RANK", "0") == "0"


def escape_control_chars(text: str) -> str:
    """Replace the characters that a terminal would interpret by their escape sequences."""
    return _CONTROL_CHARS.sub(lambda match: ascii(match[0])[1:-1], text)


def pluralize(count: int, noun: str) -> str:
    """Return a phrase such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_warning_counts(warning_counts: Mapping[str, int], noun: str) -> list[str]:
    """Return each warning template with its {} replaced by its count and `noun`."""
    return [template.format(pluralize(count, noun)) for template, count in warning_counts.items()]


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` characters, including the ellipsis that marks it."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def quote_user_text(text: str, max_length: int) -> str:
    """Return an excerpt of the user's data in quotation marks, for a note."""
    return f"“{truncate_text(text, max_length)}”"


def log_info(message: str) -> None:
    """Write `message` above any progress bar, if progress is on."""
    if is_verbose():
        from tqdm import tqdm

        tqdm.write(escape_control_chars(message), sys.stderr)


def warn_once(note: str) -> None:
    """Log `note` once per `verbose` block, so that a result does not repeat an earlier note."""
    if (logged_notes := _LOGGED_NOTES.get()) is not None and note not in logged_notes:
        logged_notes.add(note)
        log_info(f"Note: {note}")


@contextmanager
def show_progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a progress bar by its argument."""
    if not is_verbose():
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    with tqdm(
        desc=escape_control_chars(description), total=total, unit="",
        unit_scale=(total or 0) > 99_999, leave=False, delay=1, disable=None,
    ) as progress_bar:  # fmt: skip
        yield progress_bar.update

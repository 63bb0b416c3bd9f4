"""Saving a Result in the format that a file's suffix indicates."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hfkit.data.writers import FORMATS, check_output_suffix, write_rows
from hfkit.files import write_text
from hfkit.results import Result, deduplicate_names

_RENDERERS: dict[str, Callable[[Result], str]] = {
    ".json": Result.to_json,
    "": Result.to_json,
    ".html": Result.to_html,
    ".htm": Result.to_html,
    ".md": Result.to_markdown,
    ".tex": Result.to_latex,
}
RESULT_SUFFIXES = tuple(dict.fromkeys([*_RENDERERS, *FORMATS]))


def save_result(result: Result, path: Path) -> None:
    """Write `result` to `path` atomically. Raise InputError for a suffix that is not supported."""
    check_output_suffix(path, RESULT_SUFFIXES)
    if render := _RENDERERS.get(path.suffix.lower()):
        write_text(path, render(result).removesuffix("\n") + "\n")
        return
    records = _list_summary_records(result)
    columns = list(dict.fromkeys(key for record in records for key in record))
    write_rows(path, columns, (list(map(record.get, columns)) for record in records))


def _list_summary_records(result: Result) -> list[dict[str, Any]]:
    """Return a record per system and metric or, if nothing was scored, per row of each table."""
    return [
        {"system": system.name, "metric": key, **vars(estimate), "signature": system.signature}
        for system in result.systems
        for key, estimate in system.metrics.items()
    ] or [
        dict(zip(deduplicate_names(["table", *table.columns]), [table.title, *row], strict=True))
        for table in result.tables
        for row in table.rows
    ]

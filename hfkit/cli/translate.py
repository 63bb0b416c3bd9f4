"""hfkit translate"""

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import hfkit
from hfkit.cli.command import define_command, resolve_stdin
from hfkit.cli.options import TRAINED_MODEL
from hfkit.cli.output import Destination, print_lines
from hfkit.errors import InputError
from hfkit.options import Option


@define_command(
    hfkit.translate,
    model=TRAINED_MODEL,
    ref=Option("Score against this reference file or column. Repeatable.", list[str], "FILE"),
    out=Option("Write lines, or rows as .csv, .tsv, .json, .jsonl, .parquet or .xlsx.", Path),
    summarize=Option("Use T5's summarization prefix.", bool),
    engine=Option("transformers (default) or ctranslate2."),
)
def main(destination: Destination, ref: list[str] | None, **arguments: Any) -> None:
    """Translate or summarize texts.

    Prints one line for each input line, in order.
    """
    if (destination.html or destination.format) and not ref:
        raise InputError("--html and --format show the scores, which need --ref.")
    references = tuple(map(_parse_reference, ref)) if ref else None
    output: Any = hfkit.translate(**resolve_stdin(arguments), ref=references)
    if not ref:
        print_lines(({"translation": line} if destination.json else line) for line in output)
        return
    prints_translations = not (arguments["out"] or destination.json or destination.format)
    if prints_translations:
        by_row = {row - 1: text for table in output.tables for row, _, text in table.rows}
        by_row |= {item["id"]: item["text"] for item in output.items}
        print_lines(by_row[row] for row in sorted(by_row))
    with redirect_stdout(sys.stderr) if prints_translations else nullcontext():
        destination.show(output)


def _parse_reference(name: str) -> Path | str:
    """Return a Path if `name` is an existing file. Any other name is a column."""
    return Path(name) if Path(name).exists() and not Path(name).is_dir() else name

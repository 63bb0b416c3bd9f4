"""hfkit predict"""

import sys
from collections import deque
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

import hfkit
from hfkit.cli.command import define_command, resolve_stdin
from hfkit.cli.options import JSON_LINES, TEXT_COLUMNS, TRAINED_MODEL
from hfkit.cli.output import Destination, print_rows
from hfkit.data.writers import write_delimited, write_json_lines
from hfkit.errors import InputError
from hfkit.options import Option
from hfkit.progress import is_main_process, truncate_text
from hfkit.tasks.registry import list_task_names

_ROWS_PER_TABLE = 50


@define_command(
    hfkit.predict,
    output=["json"],
    model=TRAINED_MODEL,
    task=Option(f"{', '.join(list_task_names('predict'))}. Default: by the model's head."),
    out=Option("Write the rows as .csv, .tsv, .json, .jsonl, .parquet or .xlsx.", Path),
    text=TEXT_COLUMNS,
    pair=Option(
        "The second text of a pair, or the passage for a question.",
        list[str],
        "TEXT",
        "--pair --passage",
        default=None,
    ),
    json=JSON_LINES,
)
def main(destination: Destination, pair: list[str] | None, **arguments: Any) -> None:
    """Apply a model for text classification, named entity recognition or question answering.

    Keeps every row and column, and adds the label, the entities or the answer.
    """
    texts = arguments["texts"]
    if pair:
        if not texts or len(pair) not in (1, len(texts)):
            raise InputError("Pass one --pair or --passage for all the texts, or one for each.")
        arguments["texts"] = list(zip(texts, cycle(pair)))
    if destination.json and arguments["out"]:
        raise InputError("Choose either --json or --out.")
    records = hfkit.predict(**resolve_stdin(arguments))
    if (first_record := next(records, None)) is None:  # the rows were written to --out
        return
    if not is_main_process():
        deque(records, 0)  # consuming the iterator computes this process's shard
        return
    columns = list(first_record)
    rows = (list(record.values()) for record in chain([first_record], records))
    if not destination.json and (texts or sys.stdout.isatty()):
        while chunk := list(islice(rows, _ROWS_PER_TABLE)):
            print_rows("", columns, [list(map(_format_cell, row)) for row in chunk])
        return
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if destination.json:
        write_json_lines(sys.stdout, columns, rows)
    else:
        write_delimited(sys.stdout, columns, rows, ",")


def _format_cell(cell: Any) -> Any:
    if isinstance(cell, list) and all(isinstance(item, dict) and "start" in item for item in cell):
        return ", ".join("{text} ({label}, {start}–{end})".format(**entity) for entity in cell)
    if cell is None or isinstance(cell, int | float):
        return cell
    return truncate_text(", ".join(map(str, cell)) if isinstance(cell, list) else str(cell), 300)

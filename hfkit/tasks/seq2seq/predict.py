"""Translating the rows of a table, writing the outputs, and scoring them against references."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, tee
from pathlib import Path
from typing import Any

from hfkit import progress, results
from hfkit.data.chunks import TableChunks
from hfkit.data.language import detect_language, get_language_name
from hfkit.data.language_pair import LanguagePair
from hfkit.data.row_output import RowOutput
from hfkit.data.table import Table, format_cell
from hfkit.data.writers import FORMATS
from hfkit.files import write_atomically, write_on_main_process
from hfkit.inference.seq2seq import Seq2SeqModel, translate_lines

_MIN_DETECTION_CHARACTERS = 200


def describe_language_mismatch(language_pair: LanguagePair, lines: list[str]) -> list[str]:
    """Return a note if `lines` are detected as another language than the model's source."""
    source, target = language_pair.codes
    if not source or source == target or sum(map(len, lines[:200])) < _MIN_DETECTION_CHARACTERS:
        return []
    if (detected := detect_language(lines)) == source:
        return []
    name = get_language_name(detected)
    return [f"The text looks like {name}, but the model takes {language_pair}."]


def translate_chunks(
    model: Seq2SeqModel, chunks: TableChunks, column: int, output: RowOutput | None
) -> Iterator[str]:
    """Lazily translate `column`. With `output`, write the translations and exhaust the iterator."""
    is_table_output = output is not None and output.path.suffix.lower() in FORMATS
    # tee buffers what a copy has not consumed, so make the copy only if it is written.
    iterator_count = 2 if is_table_output and progress.is_main_process() else 1
    rows, *copies = tee((row for table in chunks.tables for row in table.rows), iterator_count)
    lines = (format_cell(row[column]) for row in rows)
    outputs = translate_lines(model, lines, progress.warn_once, chunks.total)
    if output:
        write = partial(_write_outputs, output, chunks.first, chain(*copies))
        write_on_main_process(output.path, outputs, write)
    return outputs


def translate_and_score(
    model: Seq2SeqModel,
    table: Table,
    lines: list[str],
    references: list[list[str]],
    output: RowOutput | None,
    notes: list[str],
    seed: int,
) -> results.Result:
    """Translate `lines`, the sources in `table`, and score the rows that have a reference.

    The other rows are listed in a table of the Result. `notes` precede its own.
    """
    from hfkit.tasks.seq2seq.evaluate import SystemOutput, score_outputs

    notes = list(notes)
    outputs = list(translate_lines(model, lines, notes.append, len(lines)))
    if output:
        write_on_main_process(
            output.path, iter(outputs), partial(_write_outputs, output, table, table.rows)
        )
    scored_rows = [row for row, texts in enumerate(references) if any(map(str.strip, texts))]
    system = SystemOutput(model.runner.loaded.name, [outputs[row] for row in scored_rows], model)
    sources = [lines[row] for row in scored_rows]
    references = [references[row] for row in scored_rows]
    result = score_outputs([system], sources, references, table.name, seed)
    for item, row in zip(result.items, scored_rows, strict=True):
        item["id"] = row
    if unscored_rows := sorted(set(range(len(lines))).difference(scored_rows)):
        row_count = progress.pluralize(len(unscored_rows), "row")
        notes.append(f"Did not score {row_count} with no reference.")
        cells = [[row + 1, lines[row], outputs[row]] for row in unscored_rows]
        result.tables.append(results.Table("Not scored", ["row", "source", "output"], cells, True))
    return replace(result, notes=notes + result.notes)


def _write_outputs(
    output: RowOutput, table: Table, rows: Iterable[Any], path: Path, outputs: Iterator[str]
) -> None:
    """Write one output per line or, for a table format, `rows` with the column `translation`."""
    if path.suffix.lower() in FORMATS:
        columns = results.deduplicate_names([*table.columns, "translation"])
        output_rows = ([*row, line] for line, row in zip(outputs, rows, strict=True))
        output.write(table, columns, output_rows)
        return
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        file.writelines(f"{line}\n" for line in outputs)

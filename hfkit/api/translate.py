"""Translation and summarization with an encoder-decoder model."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit import progress
from hfkit.api.inputs import parse_input_options
from hfkit.data.chunks import read_chunks
from hfkit.data.language_pair import LanguagePair
from hfkit.data.row_output import RowOutput, prepare_row_output
from hfkit.data.rows import read_rows
from hfkit.data.table import select_text_column
from hfkit.data.texts import to_strings
from hfkit.data.writers import FORMATS
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.errors import InputError, check_choice
from hfkit.files import check_inputs_are_kept
from hfkit.options import (
    INPUT_KEYWORDS,
    MODEL_KEYWORDS,
    ModelOptions,
    accept_keywords,
    build_options,
)
from hfkit.results import Result
from hfkit.tasks.seq2seq.references import (
    list_reference_columns,
    read_references,
    resolve_reference_files,
)

DEFAULT_BEAMS, _MAX_BEAMS = 4, 64
# Lines of text may have any suffix, such as a language code, except that of another file format.
_OTHER_FORMATS = (
    ".arrow", ".bz2", ".doc", ".docx", ".feather", ".gz", ".htm", ".html", ".npy", ".ods", ".odt",
    ".pdf", ".pkl", ".rtf", ".srt", ".tmx", ".vtt", ".xls", ".xlsb", ".xlsm", ".xml", ".xz", ".zip",
    ".zst",
)  # fmt: skip


@accept_keywords(INPUT_KEYWORDS, MODEL_KEYWORDS)
def translate(
    texts: Any = None,
    model: Any = None,
    *,
    file: str | os.PathLike[str] | None = None,
    ref: Any = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    source_lang: str | None = None,
    target_lang: str | None = None,
    summarize: bool = False,
    prefix: str | None = None,
    beams: int = DEFAULT_BEAMS,
    engine: str = "transformers",
    text: str | int | None = None,
    seed: int = 0,
    **options: Any,
) -> Iterator[str] | Result:
    """Return a lazy iterator over the translation of each text, in input order.

    With `out`, the translations are written to that file instead. With `ref`, which is a list of
    texts or one or more files or columns, returns a Result whose items have the translations as
    `text`. Rows with no reference are in its table instead.
    """
    column_names = [name for name in list_reference_columns(ref) if not Path(str(name)).is_file()]
    read_options, limit = parse_input_options(options, text, *column_names)
    check_beams(beams)
    check_choice("--engine", engine, ("transformers", "ctranslate2"))
    language_pair = LanguagePair.from_options(source_lang, target_lang, summarize)
    output = _prepare_output(out, texts, file, ref, limit, overwrite)
    if ref is None:
        chunks = read_chunks(texts, file, read_options, limit)
        chunks = output.protect_input(chunks) if output else chunks
        table = chunks.first
    else:  # read every row, to check the number of references before translating
        table = read_rows(texts, file, read_options).restore_empty_rows()
        if output:
            output.check_table(table)
        ref = resolve_reference_files(ref, table)
        references = read_references(ref, table, read_options)[:limit]
        table = replace(table, rows=table.rows[:limit])
        if not any(reference.strip() for row in references for reference in row):
            raise InputError("There is nothing to score against: every reference is blank.")
    reference_columns = list(map(table.get_column_index, list_reference_columns(ref)))
    column, notes = select_text_column(table, text, excluded_columns=reference_columns)
    lines = to_strings(table.get_texts(column), "text")
    model_options = build_options(ModelOptions, options)
    model = resolve_checkpoint(model, model_options)

    from hfkit.inference.seq2seq import DecodingConfig, load_translator
    from hfkit.tasks.seq2seq import predict

    decoding = DecodingConfig(beams, engine, prefix)
    model = load_translator(model, model_options, language_pair, decoding, lines)
    notes += predict.describe_language_mismatch(model.prompt_config.direction, lines)
    for note in notes:
        progress.warn_once(note)
    if ref is None:
        return predict.translate_chunks(model, chunks, column, output)
    return predict.translate_and_score(model, table, lines, references, output, notes, seed)


def _prepare_output(
    out: Any, texts: Any, file: Any, ref: Any, limit: int | None, overwrite: bool
) -> RowOutput | None:
    if out is None:
        return None
    suffix = Path(out).suffix.lower()
    line_suffix = ".txt" if suffix in _OTHER_FORMATS else suffix
    check_inputs_are_kept(Path(out), [ref])
    return prepare_row_output(out, texts, file, limit, overwrite, (*FORMATS, line_suffix))


def check_beams(beams: int) -> None:
    """Raise InputError if the beam size is out of range."""
    if not 1 <= beams <= _MAX_BEAMS:
        raise InputError(f"--beams must be from 1 (greedy) to {_MAX_BEAMS}, not {beams}.")

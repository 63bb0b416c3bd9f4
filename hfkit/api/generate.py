"""Text generation with a causal language model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hfkit import progress
from hfkit.api.inputs import parse_input_options
from hfkit.data.chunks import read_chunks
from hfkit.data.formats.tables import to_list
from hfkit.data.output_cells import restore_error_code
from hfkit.data.row_output import prepare_row_output
from hfkit.data.texts import to_strings
from hfkit.errors import InputError
from hfkit.files import write_on_main_process
from hfkit.inference.completers import build_completer, resolve_model
from hfkit.inference.completions import PROMPT_TOO_LONG, SamplingConfig
from hfkit.inference.generation_options import DEFAULT_NEW_TOKENS, GenerationOptions, check_count
from hfkit.options import (
    INPUT_KEYWORDS,
    LANGUAGE_MODEL_KEYWORDS,
    InputOptions,
    ModelOptions,
    accept_keywords,
    build_options,
    list_keywords,
)
from hfkit.results import deduplicate_names
from hfkit.tasks.generation.batch import COLUMNS, BatchJob
from hfkit.tasks.generation.journal import open_journal
from hfkit.tasks.generation.prompts import read_prompts
from hfkit.tasks.registry import parse_prediction_file

_GENERATION_KEYWORDS = list_keywords(GenerationOptions, exclude=["max_new_tokens"])


@accept_keywords(_GENERATION_KEYWORDS, INPUT_KEYWORDS, LANGUAGE_MODEL_KEYWORDS)
def generate(
    prompt: Any = "",
    model: Any = None,
    *,
    file: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    text: str | int | Sequence[str | int] | None = None,
    count: int | None = None,
    length: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float = 1.0,
    next: int | None = None,
    seed: int = 0,
    **options: Any,
) -> list[dict[str, Any]]:
    """Return `count` samples of at most `length` new tokens. `temperature=0` decodes greedily.

    For a string `prompt`, each sample has its `text` and, for a model trained on a list, whether it
    is `new`. With `next`, returns that many most probable next tokens instead, as `token` and
    `probability`.

    For a `file`, or a `prompt` that is a list, a DataFrame or a Dataset, returns each row with its
    `completion` and `finish_reason`. With `out`, the rows are written to that file and none is
    returned, and an interrupted call resumes. docs/generate.md describes the other keywords.
    """
    for name, value in {"count": count, "length": length, "top-k": top_k, "next": next}.items():
        check_count(f"--{name}", value)
    if temperature is not None and not 0 <= temperature < float("inf"):
        raise InputError(f"--temperature must be 0 or more, not {temperature}.")
    if not 0 < top_p <= 1:
        raise InputError(f"--top-p must be above 0 and at most 1, not {top_p}.")
    model_options = build_options(ModelOptions, options)
    generation_options = build_options(GenerationOptions, options)
    is_batch = file is not None or out is not None or not isinstance(prompt, str)
    has_input_options = text is not None or build_options(InputOptions, options) != InputOptions()
    if not is_batch and (has_input_options or generation_options.template is not None):
        raise InputError("--text, --template and the options of an input file need --file.")
    other_options = replace(generation_options, chat=generation_options.chat or None, stop=None)
    is_plain = not is_batch and other_options == GenerationOptions()
    if next and not is_plain:
        raise InputError("--next takes one prompt, without a chat template or a server.")
    if temperature is None:
        is_sampling = bool(top_k) or top_p < 1 or (count or 1) > 1
        temperature = float(is_sampling or not (is_batch or generation_options.chat))
    if is_plain:
        [prompt] = to_strings([prompt], "prompt")
        model = resolve_model(model, model_options, generation_options)

        from hfkit.tasks.language_modeling.generate import generate_samples, list_next_tokens

        if next:
            return list_next_tokens(model, model_options, prompt, next)
        return generate_samples(
            model, model_options, prompt, sample_count=count, max_new_tokens=length,
            temperature=temperature, top_k=top_k, top_p=top_p, seed=seed,
            stop_strings=generation_options.stop_strings,
        )  # fmt: skip

    if not is_batch:
        if not prompt.strip():
            raise InputError("The prompt is empty. Give it as an argument, or use --file.")
        generation_options = replace(generation_options, chat=bool(generation_options.chat))
    texts = None if isinstance(prompt, str) and not prompt else prompt
    named_columns = [*to_list(text), *generation_options.template_columns]
    read_options, limit = parse_input_options(options, *named_columns)
    output = prepare_row_output(out, texts, file, limit, overwrite)
    read_options = replace(read_options, custom_parser=parse_prediction_file)
    chunks = read_chunks(texts, file, read_options, limit)
    chunks = output.protect_input(chunks) if output else chunks
    table = chunks.first
    for note in table.notes + read_prompts(table, to_list(text), generation_options)[1]:
        progress.warn_once(note)
    model = resolve_model(model, model_options, generation_options)
    sampling = SamplingConfig(length or DEFAULT_NEW_TOKENS, temperature, top_k, top_p, seed)
    completer = build_completer(model, model_options, sampling, generation_options)
    job = BatchJob(completer, sampling, generation_options, to_list(text), count or 1)
    added_columns = COLUMNS
    if {name.lower() for name in table.columns} & {*COLUMNS}:
        added_columns = [f"predicted_{name}" for name in COLUMNS]
    columns = deduplicate_names([*table.columns, *added_columns])
    output_path, fingerprint = (output.path, job.get_fingerprint()) if output else (None, "")
    with open_journal(output_path, fingerprint) as journal:
        rows = job.iter_rows(chunks, journal)
        if output:
            write_on_main_process(output.path, rows, lambda *_: output.write(table, columns, rows))
        records = [dict(zip(columns, map(restore_error_code, row), strict=True)) for row in rows]
    if is_batch:
        return records
    if records[0]["finish_reason"] == PROMPT_TOO_LONG:
        raise InputError("The prompt exceeds the context length of the model. Shorten it.")
    prefix = "" if completer.is_chat else prompt
    return [{"text": prefix + record["completion"]} for record in records]

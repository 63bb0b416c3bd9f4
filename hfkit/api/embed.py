"""Sentence embeddings."""

import os
from typing import Any

import numpy as np

from hfkit import progress
from hfkit.api.inputs import parse_input_options
from hfkit.data.chunks import read_chunks
from hfkit.data.embedding_writers import EMBEDDING_FORMATS, write_embeddings
from hfkit.data.language import resolve_language
from hfkit.data.row_output import prepare_row_output
from hfkit.data.table import select_text_column
from hfkit.engine.defaults import get_default_encoder
from hfkit.engine.loading.sentence_transformers import find_embedder
from hfkit.errors import check_choice
from hfkit.files import write_on_main_process
from hfkit.options import (
    INPUT_KEYWORDS,
    MODEL_KEYWORDS,
    ModelOptions,
    accept_keywords,
    select_keywords,
)
from hfkit.tasks.similarity.scoring import describe_vowel_marks


@accept_keywords(INPUT_KEYWORDS, MODEL_KEYWORDS)
def embed(
    texts: Any = None,
    model: Any = None,
    *,
    file: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    role: str | None = None,
    prompt: str | None = None,
    text: str | int | None = None,
    language: str | None = None,
    **options: Any,
) -> np.ndarray:
    """Return an array with the embedding of each text, in input order.

    `role` is `query` or `passage`, and selects the model's prompt; `prompt` overrides it. With
    `out`, the rows are streamed to a .npy or .parquet file, and the returned array is empty.
    """
    read_options, limit = parse_input_options(options, text)
    if role is not None:
        check_choice("--role", role, ("query", "passage"))
    output = prepare_row_output(out, texts, file, limit, overwrite, EMBEDDING_FORMATS)
    chunks = read_chunks(texts, file, read_options, limit)
    column, notes = select_text_column(chunks.first, text)
    first_texts = chunks.first.get_texts(column)
    if model is None:
        language, language_notes = resolve_language(language, first_texts, for_model=True)
        model, notes = get_default_encoder("embed", language), notes + language_notes
    embedder = load_embedder(model, **select_keywords(ModelOptions, options))
    prompt = embedder.prompts[role] if prompt is None else prompt
    for note in notes + describe_vowel_marks(first_texts):
        progress.warn_once(note)

    from hfkit.tasks.similarity.predict import embed_chunks

    embedded_chunks = embed_chunks(embedder, chunks, column, prompt)
    if output is None:
        return np.concatenate([embeddings for _, embeddings in embedded_chunks])
    write_on_main_process(
        output.path, embedded_chunks, lambda _, items: write_embeddings(output, items)
    )
    return np.zeros((0, 0), np.float32)


@accept_keywords(MODEL_KEYWORDS)
def load_embedder(model: Any, **options: Any) -> Any:
    """Load an embedding model once, to pass as `model` to many calls."""
    model_options = ModelOptions(**options)
    model = find_embedder(model, model_options)

    from hfkit.inference.embedder import build_embedder

    return build_embedder(model, model_options)

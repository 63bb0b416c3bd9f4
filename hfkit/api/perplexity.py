"""Perplexity and surprisal of texts under language models."""

import os
from dataclasses import replace
from typing import Any

from hfkit.api.inputs import parse_input_options
from hfkit.data.formats.tables import to_list
from hfkit.data.texts import read_texts
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.errors import InputError
from hfkit.options import (
    INPUT_KEYWORDS,
    LANGUAGE_MODEL_KEYWORDS,
    ModelOptions,
    accept_keywords,
    build_options,
)
from hfkit.results import Result
from hfkit.tasks.language_modeling.inputs import PerplexityOptions, select_scored_texts

DEFAULT_MODEL = "LumiOpen/Viking-7B"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M"
MAX_TEXT_LENGTH = 10_000_000  # characters; a tokenizer uses hundreds of bytes for each
_SMALL_MODEL_HINT = (
    f'For a small model (270 MB, English), run: hfkit perplexity --model {SMALL_MODEL} "lause"'
)


@accept_keywords(INPUT_KEYWORDS, LANGUAGE_MODEL_KEYWORDS)
def perplexity(
    texts: Any = None,
    model: Any = None,
    *,
    tokenizer: Any = None,
    file: str | os.PathLike[str] | None = None,
    data: Any = None,
    text: str | int | None = None,
    split: str | None = None,
    bos: bool = True,
    eos: bool | None = None,
    context: int | None = None,
    stride: int | None = None,
    protocol: str = "hfkit",
    surprisal: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Result:
    """Score texts with one language model, or rank several by bits per byte.

    `texts` is a string, a list of them, a Path, a DataFrame or a Dataset. `model` is a Hub id, a
    directory, a loaded model, a (model, tokenizer) pair, or a list of those. docs/perplexity.md
    describes the other keywords.
    """
    scoring_options = PerplexityOptions(bos, eos, context, stride, protocol, surprisal, seed)
    read_options, limit = parse_input_options(options, text)
    source = read_texts(texts, file, data, text, split, replace(read_options, limit=limit))
    texts_by_index, notes = select_scored_texts(source, limit, protocol)
    for index, scored_text in texts_by_index.items():
        if len(scored_text) > MAX_TEXT_LENGTH:
            raise InputError(
                f"Text {index + 1} of {source.name} has {len(scored_text):,} characters, which "
                f"exceeds the limit of {MAX_TEXT_LENGTH:,}. Split it into shorter texts."
            )
    model_options = build_options(ModelOptions, options)
    models = _resolve_models(model, model_options)

    # torch loads only now, so invalid input and a missing model fail immediately.
    from hfkit.inference.language_models import load_language_model
    from hfkit.tasks.language_modeling.perplexity import rank_models, score_model

    results = [
        score_model(
            load_language_model(model, tokenizer, model_options), texts_by_index, scoring_options
        )
        for model in models
    ]
    return rank_models(results, source.name, list(texts_by_index.values()), notes, seed)


@accept_keywords(LANGUAGE_MODEL_KEYWORDS)
def load_lm(model: Any = None, *, tokenizer: Any = None, **options: Any) -> Any:
    """Load a language model once, to pass as `model` to many calls of `perplexity`."""
    model_options = ModelOptions(**options)
    [model] = _resolve_models(None if model is None else [model], model_options)

    from hfkit.inference.language_models import load_language_model

    return load_language_model(model, tokenizer, model_options)


def _resolve_models(model: Any, options: ModelOptions) -> list[Any]:
    """Return the requested models or the default one, with each name resolved to a Checkpoint."""
    is_pair = isinstance(model, tuple) and len(model) == 2 and hasattr(model[1], "encode")
    models = [model] if is_pair else to_list(model)
    models = models or [os.environ.get("HFKIT_MODEL") or DEFAULT_MODEL]
    options.check_revision_target(len(models))
    return [
        resolve_checkpoint(model, options, "" if model == SMALL_MODEL else _SMALL_MODEL_HINT)
        for model in models
    ]

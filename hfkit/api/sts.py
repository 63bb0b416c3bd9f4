"""Semantic textual similarity (STS): comparing embedding methods on scored sentence pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hfkit.api.inputs import parse_input_options
from hfkit.data.formats.tables import to_list
from hfkit.data.load import get_test_split, read_or_default
from hfkit.data.sentence_pairs import read_scored_pairs
from hfkit.data.splits import subsample
from hfkit.errors import InputError, check_choice
from hfkit.options import (
    INPUT_KEYWORDS,
    MODEL_KEYWORDS,
    ModelOptions,
    accept_keywords,
    build_options,
)
from hfkit.results import Result
from hfkit.tasks.similarity.benchmark import METHODS, evaluate_methods


@accept_keywords(INPUT_KEYWORDS, MODEL_KEYWORDS)
def sts(
    data: Any = None,
    methods: str | Sequence[str] | None = None,
    *,
    model: Any = None,
    encoder: Any = None,
    vectors: Any = None,
    layers: bool = False,
    text: Sequence[str | int] | None = None,
    label: str | int | None = None,
    language: str | None = None,
    or_sample: bool = True,
    seed: int = 0,
    **options: Any,
) -> Result:
    """Rank embedding methods by the correlation of their similarities with human scores.

    `model` is one or more sentence-transformers models, `encoder` the model whose hidden states
    are pooled, and `vectors` static embeddings. `data` defaults to the STS-B test split on the
    Hub; `or_sample` falls back to the bundled sample if that is unavailable. docs/embeddings.md
    describes the other keywords.
    """
    read_options, limit = parse_input_options(options, *to_list(text), label)
    method_names = " ".join(to_list(methods)).lower().replace(",", " ").split() or list(METHODS)
    for name in method_names:
        check_choice("--method", name, METHODS)
    if model is not None:
        method_names.append("contrastive")
    if vectors is not None:
        method_names.append("static")
    read_options = replace(read_options, test_only=bool(limit))
    source = read_or_default(data, read_options, "stsb", "sts", or_sample)
    table = get_test_split(source)
    pairs, notes = read_scored_pairs(table, to_list(text), to_list(label))
    if limit and limit < len(pairs):
        if limit < 2:
            raise InputError("A correlation needs several pairs. Raise --limit.")
        notes.append(f"Used a random {limit:,} of {len(pairs):,} pairs.")
        pairs = subsample(pairs, limit, seed)
    return evaluate_methods(
        table.name, pairs, method_names, build_options(ModelOptions, options),
        models=to_list(model), encoder=encoder, vectors=vectors, all_layers=layers,
        language=language, notes=[*source.notes, *notes], seed=seed,
    )  # fmt: skip

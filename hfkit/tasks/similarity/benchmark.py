"""Evaluating several embedding methods on the same scored sentence pairs."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from hfkit.data.language import resolve_language
from hfkit.engine.defaults import get_default_encoder
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.engine.loading.sentence_transformers import find_embedder
from hfkit.errors import InputError
from hfkit.inference.static_embeddings import find_vectors
from hfkit.options import ModelOptions
from hfkit.results import Result
from hfkit.tasks.similarity.methods import (
    compute_contrastive_vectors,
    compute_lexical_vectors,
    compute_static_vectors,
)
from hfkit.tasks.similarity.scoring import evaluate_similarity, list_distinct_sentences

_LEXICAL_METHODS = ("overlap", "tfidf")
_POOLING_METHODS = ("mean", "cls", "whitened")
METHODS = (*_LEXICAL_METHODS, "static", *_POOLING_METHODS, "contrastive")


def evaluate_methods(
    data_name: str,
    pairs: list[Any],
    methods: Collection[str],
    options: ModelOptions,
    *,
    models: list[Any],
    encoder: Any,
    vectors: Any,
    all_layers: bool,
    language: str | None,
    notes: list[str],
    seed: int,
) -> Result:
    """Rank `methods`, a subset of METHODS, by their correlation with the scores of `pairs`.

    `models` serve `contrastive`, and are the only target of `options.revision`. `encoder` serves
    the pooling methods and, unless `vectors` is set, `static`. Both default by `language`.
    `notes` precede the result's own. Every model is resolved before any is loaded.
    """
    texts = list_distinct_sentences(pairs)
    language, language_notes = resolve_language(language, texts, for_model=True)
    options.check_revision_target(len(models))
    pinned_options, options = options, replace(options, revision=None)
    poolings = [method for method in _POOLING_METHODS if method in methods]
    if poolings or all_layers or ("static" in methods and vectors is None):
        encoder = get_default_encoder("sts", language) if encoder is None else encoder
        encoder = resolve_checkpoint(encoder, options)
    elif encoder is not None:
        raise InputError("--encoder is for the methods static, mean, cls and whitened.")
    static_source = encoder if vectors is None else find_vectors(vectors, options)
    if not models and "contrastive" in methods:
        models = [get_default_encoder("embed", language)]
    models = [find_embedder(model, pinned_options) for model in models]

    systems = [compute_lexical_vectors(name, texts) for name in _LEXICAL_METHODS if name in methods]
    if "static" in methods:
        systems.append(compute_static_vectors(static_source, texts, options))
    by_layer = None
    if poolings or all_layers:
        from hfkit.tasks.similarity.pooling import add_layer_curve, compute_pooled_vectors

        pooled, by_layer = compute_pooled_vectors(encoder, texts, poolings, all_layers, options)
        systems += pooled
    systems += [compute_contrastive_vectors(model, texts, options) for model in models]
    result = evaluate_similarity(data_name, pairs, systems, True, seed)
    result = replace(result, notes=[*notes, *language_notes, *result.notes])
    return result if by_layer is None else add_layer_curve(result, pairs, by_layer)

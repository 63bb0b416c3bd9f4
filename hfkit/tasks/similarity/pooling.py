"""Mean, CLS and whitened sentence embeddings from one forward pass of an encoder."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hfkit import progress, stats
from hfkit.data.examples import Example
from hfkit.engine.architectures import get_max_length
from hfkit.engine.batching import Batch, run_batches
from hfkit.engine.encoder import load_encoder
from hfkit.engine.precision import EMBEDDING_BOUND, select_precision
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import encode_with_special_tokens
from hfkit.engine.transfer import copy_to_device
from hfkit.inference.windows import describe_truncation
from hfkit.metrics.similarity import COMPARED_METRICS
from hfkit.options import ModelOptions
from hfkit.results import Figure, Result, Table
from hfkit.tasks.similarity.methods import describe_fitting_data, format_system_name
from hfkit.tasks.similarity.scoring import SentenceVectors, build_items

# The remaining principal components are mostly noise, which whitening would amplify.
_MAX_WHITENED_COMPONENTS = 256

PooledStates = dict[str, dict[int, np.ndarray]]  # [pooling][layer] -> [texts, hidden_size]


def compute_pooled_vectors(
    model: Any, texts: list[str], methods: list[str], all_layers: bool, options: ModelOptions
) -> tuple[list[SentenceVectors], PooledStates | None]:
    """Return the embeddings of each of `methods`: "mean", "cls" or "whitened".

    With `all_layers`, also return every layer's pooled states, for `add_layer_curve`.
    """
    runner = load_encoder(model, options)
    model_info, tokenizer = runner.loaded.model_info, runner.loaded.tokenizer
    max_length = get_max_length(runner.model, tokenizer)
    last_layer, start_time = runner.model.config.num_hidden_layers, time.perf_counter()

    def compute_vectors(sample: list[str]) -> np.ndarray:
        sample_ids, _ = encode_with_special_tokens(tokenizer, sample, max_length)
        return _pool_hidden_states(runner, sample_ids, [last_layer])["mean"][last_layer]

    select_precision(runner.precision, texts, compute_vectors, EMBEDDING_BOUND)
    sequences, is_truncated = encode_with_special_tokens(tokenizer, texts, max_length)
    layers = range(last_layer + 1) if all_layers else sorted({1, last_layer})
    states = _pool_hidden_states(runner, sequences, layers)
    seconds = time.perf_counter() - start_time
    parameter_count = sum(parameter.numel() for parameter in runner.loaded.model.parameters())
    notes = describe_truncation(model_info["id"], sum(is_truncated), max_length)
    vectors = []
    for method in methods:
        settings: dict[str, Any] = {"method": method, "layer": last_layer}
        if method == "whitened":
            matrix = whiten_vectors((states["mean"][1] + states["mean"][last_layer]) / 2)
            settings |= {
                "layer": f"1+{last_layer}",
                "width": matrix.shape[1],
                "fitted_on": describe_fitting_data(texts),
            }
        else:
            matrix = states[method][last_layer]
        settings |= runner.precision.get_settings()
        name = format_system_name(method, model_info)
        vectors.append(
            SentenceVectors(name, matrix, model_info, settings, parameter_count, seconds, notes)
        )
    return vectors, states if all_layers else None


def whiten_vectors(vectors: np.ndarray) -> np.ndarray:
    """Center `vectors`, and project them on their top principal components at equal variance."""
    centered = vectors - vectors.mean(0, dtype=np.float64)
    variances, components = np.linalg.eigh(centered.T @ centered)
    rank = (variances > 1e-9 * variances[-1]).sum()
    # With as many components as sentences, all pairs would be equidistant.
    component_count = max(1, min(_MAX_WHITENED_COMPONENTS, max(2, len(vectors) // 4), rank))
    return centered @ (components / np.sqrt(np.maximum(variances, 1e-30)))[:, -component_count:]


def add_layer_curve(result: Result, pairs: list[Example], states: PooledStates) -> Result:
    """Return `result` with a table and a plot of each layer's Spearman correlation on `pairs`."""

    def compute_spearman(matrix: np.ndarray) -> float | None:
        values = stats.compute_metric_values(
            {"spearman": COMPARED_METRICS["spearman"]}, build_items(pairs, matrix, 0)
        )
        return stats.to_finite_or_none(round(values["spearman"], 4))

    layers = list(states["mean"])
    curves = {
        pooling: list(map(compute_spearman, matrices.values()))
        for pooling, matrices in states.items()
    }
    series = [{"name": pooling, "x": layers, "y": values} for pooling, values in curves.items()]
    title = "Spearman by layer"
    rows = [list(row) for row in zip(layers, *curves.values(), strict=True)]
    best_layer = max(layers, key=lambda layer: curves["mean"][layer] or -1)
    note = (
        f"Layer {best_layer} is the best for mean pooling on the test pairs, so its score is "
        "optimistic. Select the layer on a validation set."
    )
    return replace(
        result,
        tables=[Table(title, ["layer", *curves], rows), *result.tables],
        figures=[*result.figures, Figure("curve", title, {"series": series, "x_axis": "layer"})],
        notes=[*result.notes, note],
    )


def _pool_hidden_states(
    runner: ModelRunner, sequences: list[np.ndarray], layers: Sequence[int]
) -> PooledStates:
    shape = len(sequences), runner.model.config.hidden_size
    pooled = {
        pooling: {layer: np.zeros(shape, np.float32) for layer in layers}
        for pooling in ("mean", "cls")
    }
    description = f"Embedding with {runner.loaded.name}"
    with progress.show_progress_bar(description, len(sequences)) as advance:

        def pool_batch(batch: Batch) -> list[torch.Tensor]:
            hidden_states = runner.run(batch.inputs, output_hidden_states=True).hidden_states
            indices = copy_to_device(batch.token_indices, runner.device)
            starts = copy_to_device(batch.offsets[:-1], runner.device)
            states = [hidden_states[layer].flatten(0, 1).float() for layer in layers]
            means = [functional.embedding_bag(indices, x, starts, mode="mean") for x in states]
            return [torch.stack(means), torch.stack([x[indices[starts]] for x in states])]

        def store_vectors(batch: Batch, means: np.ndarray, first_tokens: np.ndarray) -> None:
            for layer, mean, first_token in zip(layers, means, first_tokens, strict=True):
                pooled["mean"][layer][batch.sequence_indices] = mean
                pooled["cls"][layer][batch.sequence_indices] = first_token
            advance(len(batch.sequence_indices))

        run_batches(runner, sequences, pool_batch, store_vectors)
    return pooled

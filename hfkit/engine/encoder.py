"""Running any model as an encoder that outputs a hidden state for each token."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
import torch
import transformers

from hfkit.engine.architectures import get_capabilities
from hfkit.engine.batching import Batch, run_batches
from hfkit.engine.loading.models import LoadedModel, load_model
from hfkit.engine.packing import compute_offsets, compute_positions, get_lengths
from hfkit.engine.runner import ModelRunner, build_runner
from hfkit.engine.transfer import copy_to_device
from hfkit.options import ModelOptions


def load_encoder_model(model: Any, options: ModelOptions) -> LoadedModel:
    """Load `model` as an AutoModel, ignoring the head that its checkpoint was saved with."""
    return load_model(
        model, lambda *_: transformers.AutoModel, options, optional_prefixes=("pooler.",)
    )


def load_encoder(model: Any, options: ModelOptions) -> ModelRunner:
    """Load `model` for inference, without its head or decoder."""
    return build_encoder_runner(load_encoder_model(model, options), options)


def build_encoder_runner(loaded: LoadedModel, options: ModelOptions) -> ModelRunner:
    """Return a runner for the base model of `loaded`, or for the encoder of a seq2seq model."""
    encoder = loaded.model.base_model
    if encoder.config.is_encoder_decoder:
        encoder = encoder.get_encoder()
    causal = get_capabilities(encoder).is_causal(encoder.config)
    return build_runner(replace(loaded, model=encoder), causal, options)


def get_layers(model: Any) -> torch.nn.ModuleList:
    """Return the Transformer layers in order; none for ALBERT, whose layers share one module."""
    module_lists = (module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    layer_count = model.config.num_hidden_layers
    return next(
        (layers for layers in module_lists if len(layers) == layer_count), torch.nn.ModuleList()
    )


def truncate_layers(runner: ModelRunner, layer_count: int) -> None:
    """Drop the layers above the first `layer_count`. A final normalization still runs."""
    del get_layers(runner.model)[layer_count:]
    for module in runner.model.modules():
        for name in ("n_layers", "n_layer"):  # XLM and XLNet loop over these counts
            if name in vars(module):
                setattr(module, name, layer_count)
    runner.model.config.num_hidden_layers = layer_count  # ALBERT loops over this count


def compute_token_states(
    runner: ModelRunner,
    sequences: Sequence[np.ndarray],
    compute_states: Callable[[Batch], torch.Tensor] | None = None,
) -> torch.Tensor:
    """Return the last hidden states of the concatenated sequences, [tokens, size], on the device.

    `compute_states(batch)` replaces the forward pass, and returns [batch, tokens, size].
    """
    offsets, lock = compute_offsets(get_lengths(sequences)), Lock()
    # One allocation: a small output per batch would fragment the heap, which malloc cannot reuse.
    outputs: list[torch.Tensor] = []

    def compute_batch(batch: Batch) -> None:
        states = compute_states(batch) if compute_states else runner.run(batch.inputs)[0]
        states = batch.gather_tokens(states).float()
        with lock:
            if not outputs:
                outputs.append(states.new_empty(offsets[-1], states.shape[1]))
        starts = offsets[batch.sequence_indices].repeat(batch.lengths)
        indices = starts + compute_positions(batch.lengths)
        outputs[0].index_copy_(0, copy_to_device(indices, states.device), states)

    run_batches(runner, sequences, compute_batch)
    return outputs[0]

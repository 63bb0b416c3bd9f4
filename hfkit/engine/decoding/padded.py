"""Decoding in static batches through transformers' `generate`, for any architecture."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from hfkit.engine.architectures import uses_dynamic_rope
from hfkit.engine.decoding.sampling import Request, Sampler
from hfkit.engine.runner import ModelRunner, use_generation_mode
from hfkit.scratch.base import ScratchModel

_MAX_BATCH_SIZE = 32
_MAX_PADDING_FRACTION = 0.25


def iter_padded_batches(
    runner: ModelRunner, requests: Sequence[Request], sampler: Sampler
) -> Iterator[Request]:
    """Finish `requests` in batches of similar length, and yield them after each batch."""
    model, config = runner.model, runner.model.config.get_text_config()
    # Without position ids, left padding would shift the positions or enter a recurrent state.
    allows_padding = not uses_dynamic_rope(config) and (
        "position_ids" in inspect.signature(model.forward).parameters
        or config.model_type in ("bloom", "mpt")  # ALiBi, which follows the attention mask
    )
    # An upper bound, with float32 keys and values for every head.
    cache_bytes = 8 * getattr(config, "num_hidden_layers", 1) * getattr(config, "hidden_size", 1)
    waiting = sorted(requests, key=lambda request: len(request.ids))
    while waiting:
        batch = [waiting.pop()]
        length, max_length = len(batch[0].ids), batch[0].max_input_length
        row_bytes = length * runner.estimate_bytes_per_token(length) + max_length * cache_bytes
        max_size = min(_MAX_BATCH_SIZE, runner.activation_budget_bytes // row_bytes)
        min_length = length * (1 - _MAX_PADDING_FRACTION * allows_padding)
        while waiting and len(batch) < max_size and len(waiting[-1].ids) >= min_length:
            # A request that the context length limits would otherwise be run past that length.
            if waiting[-1].max_new_tokens != batch[0].max_new_tokens:
                break
            batch.append(waiting.pop())
        _generate_batch(runner, batch, sampler)
        yield from batch


@torch.inference_mode()
def _generate_batch(runner: ModelRunner, requests: list[Request], sampler: Sampler) -> None:
    """`generate` manages the model's cache and positions, and `sampler` selects the tokens."""

    def force_tokens(_input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        rows = [row for row, request in enumerate(requests) if not request.finish_reason]
        sampler.append_tokens(runner, [requests[row] for row in rows], logits[rows])
        tokens = [(request.tokens or [0])[-1] for request in requests]
        return torch.zeros_like(logits).scatter_(1, logits.new_tensor(tokens).long()[:, None], 1)

    def check_finished(input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return input_ids.new_tensor([bool(request.finish_reason) for request in requests]).bool()

    rows = [torch.from_numpy(request.ids).long() for request in requests]
    input_ids, attention_mask = (
        pad_sequence(tensors, True, padding_side="left").to(runner.device)
        for tensors in (rows, list(map(torch.ones_like, rows)))
    )
    run_generate(
        runner, input_ids, attention_mask, max(request.max_new_tokens for request in requests),
        logits_processor=[force_tokens], stopping_criteria=[check_finished],
    )  # fmt: skip


def run_generate(
    runner: ModelRunner,
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor,
    max_new_tokens: int,
    **keywords: Any,
) -> Any:
    """Return the outputs of greedy `generate` with `keywords`, ignoring generation_config.json."""
    model, defaults = runner.model, runner.model.generation_config
    model.generation_config = transformers.GenerationConfig(
        use_cache=not isinstance(model, ScratchModel)
    )
    config = transformers.GenerationConfig(
        return_dict_in_generate=True, max_new_tokens=max_new_tokens
    )
    try:
        with use_generation_mode(runner):
            return model.generate(input_ids, config, attention_mask=attention_mask, **keywords)
    finally:
        model.generation_config = defaults

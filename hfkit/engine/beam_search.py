"""Beam search that gives the outputs of transformers' and drops finished texts from the batch."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from hfkit.engine.runner import ModelRunner, use_generation_mode

_MASKED_SCORE = -1e9  # the score of a beam that must not be selected
_TOP_K_BLOCK_SIZE = 64  # columns that the first stage of top-k reduces to their maximum


@torch.inference_mode()
def generate_with_beams(
    runner: ModelRunner, sources: Sequence[np.ndarray], max_lengths: Sequence[int], config: Any
) -> list[list[int]]:
    """Return the best output ids for each of `sources`, without the decoder start token.

    `max_lengths` holds the max_length of each output, and `config` is a GenerationConfig.
    """
    # These logits processors keep a row for each source, so the batch cannot shrink.
    uses_source_ids = config.encoder_no_repeat_ngram_size or config.encoder_repetition_penalty
    if uses_source_ids and len(sources) > 1:
        return [
            generate_with_beams(runner, [source], [max_length], config)[0]
            for source, max_length in zip(sources, max_lengths, strict=True)
        ]
    config = copy.copy(config)
    config.max_length = max(max_lengths)
    rows = [torch.from_numpy(ids).long() for ids in sources]
    input_ids = pad_sequence(rows, True, config.pad_token_id).to(runner.device)
    attention_mask = pad_sequence(list(map(torch.ones_like, rows)), True).to(runner.device)
    search = partial(_search_beams, config.num_beams, max_lengths)
    overrides = {} if uses_source_ids else {"num_beams": 1, "custom_generate": search}
    with use_generation_mode(runner):
        sequences = runner.model.generate(
            input_ids, attention_mask=attention_mask, generation_config=config, **overrides
        )
    return [sequence[1:].tolist() for sequence in sequences]


def _search_beams(
    beam_count: int,
    max_lengths: Sequence[int],
    model: Any,
    input_ids: torch.Tensor,  # [texts, 1]: the decoder start token
    logits_processor: Any,
    generation_config: Any,
    **model_kwargs: Any,  # `generate` does not pass a named parameter of this one to the encoder
) -> list[torch.Tensor]:
    config, device = generation_config, input_ids.device
    eos_token_ids = torch.tensor(config.eos_token_id, device=device).flatten()
    encoder_states = model_kwargs["encoder_outputs"].last_hidden_state
    last_steps = torch.tensor(max_lengths, device=device)[:, None] - 1  # [texts, 1]
    attention_mask, cache = model_kwargs["attention_mask"], model_kwargs["cache"]
    text_indices = torch.arange(len(input_ids), device=device)  # of the unfinished texts
    beam_scores = torch.zeros(len(input_ids), 1, device=device)  # [texts, beams]; 1 beam at first
    # The scores of each text's finished hypotheses, in descending order.
    finished_scores = torch.full((len(input_ids), beam_count), _MASKED_SCORE, device=device)
    best_sequences: list[torch.Tensor] = list(input_ids)

    for length in range(1, max(max_lengths)):
        logits = model(
            decoder_input_ids=input_ids[:, -1:], encoder_outputs=BaseModelOutput(encoder_states),
            attention_mask=attention_mask, cache=cache, use_cache=True,
        ).logits[:, -1].float()  # fmt: skip
        token_scores = logits_processor(
            input_ids, logits.log_softmax(1) if beam_count > 1 else logits
        )
        if config.forced_eos_token_id is not None:  # the processor applies only max(max_lengths)
            eos_rows = (
                (last_steps[:, 0] == length).repeat_interleave(beam_scores.shape[1]).nonzero()
            )
            token_scores[eos_rows[:, 0]] = -torch.inf
            token_scores[eos_rows, torch.tensor(config.forced_eos_token_id, device=device)] = 0
        # With this many candidates, `beam_count` remain after those that end at this step.
        scores, parent_rows, tokens = _select_candidates(
            token_scores, beam_scores, (1 + len(eos_token_ids)) * beam_count
        )
        is_finished = torch.isin(tokens, eos_token_ids) | (length == last_steps)

        final_scores = scores / length**config.length_penalty
        final_scores = final_scores.masked_fill(~is_finished, _MASKED_SCORE)[:, :beam_count]
        best_scores, best_columns = final_scores.max(1)
        for row in (best_scores > finished_scores[:, 0]).nonzero()[:, 0].tolist():
            index = row, best_columns[row]
            best_sequences[int(text_indices[row])] = torch.cat(
                [input_ids[parent_rows[index]], tokens[index][None]]
            )
        finished_scores = torch.cat([finished_scores, final_scores], 1).topk(beam_count).values

        beam_scores, beam_columns = (scores + is_finished * _MASKED_SCORE).topk(beam_count)
        if config.early_stopping is True or beam_count == 1:
            is_active = finished_scores[:, -1] <= _MASKED_SCORE
        else:
            uses_max_length = config.early_stopping and config.length_penalty > 0
            best_length = last_steps[:, 0] if uses_max_length else length
            score_bounds = beam_scores[:, 0] / best_length**config.length_penalty
            is_active = score_bounds > finished_scores[:, -1]
        is_active &= length < last_steps[:, 0]
        if not is_active.any():
            break
        rows, tokens = (
            tensor.gather(1, beam_columns)[is_active].flatten() for tensor in (parent_rows, tokens)
        )
        if length == 1 or not is_active.all():  # otherwise each row keeps its source
            cache.cross_attention_cache.reorder_cache(rows)
            encoder_states, attention_mask = encoder_states[rows], attention_mask[rows]
        cache.self_attention_cache.reorder_cache(rows)
        input_ids = torch.cat([input_ids[rows], tokens[:, None]], 1)
        text_indices, beam_scores, finished_scores, last_steps = (
            tensor[is_active] for tensor in (text_indices, beam_scores, finished_scores, last_steps)
        )
    return best_sequences


def _select_candidates(
    token_scores: torch.Tensor, beam_scores: torch.Tensor, k: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the scores, parent rows and tokens of each text's best continuations, [texts, k]."""
    values, tokens = compute_top_k(token_scores, k)  # [texts * beams, k]
    text_count, beam_count = beam_scores.shape
    scores, indices = (values + beam_scores.view(-1, 1)).view(text_count, -1).topk(k)
    first_rows = beam_count * torch.arange(text_count, device=token_scores.device)[:, None]
    return scores, first_rows + indices // k, tokens.view(text_count, -1).gather(1, indices)


def compute_top_k(scores: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `scores.topk(k)`, faster, by searching only the k blocks with the highest maxima."""
    (row_count, column_count), block_size = scores.shape, _TOP_K_BLOCK_SIZE
    blocks_end = column_count // block_size * block_size
    if blocks_end < 4 * k * block_size:
        return scores.topk(k)
    blocks = scores[:, :blocks_end].unflatten(1, (-1, block_size)).amax(2).topk(k).indices
    block_columns = blocks[..., None] * block_size + torch.arange(block_size, device=scores.device)
    remaining_columns = torch.arange(blocks_end, column_count).to(blocks).expand(row_count, -1)
    columns = torch.cat([block_columns.flatten(1), remaining_columns], 1)
    values, indices = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, indices)

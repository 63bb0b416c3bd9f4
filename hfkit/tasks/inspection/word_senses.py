"""Effects of context: the similarity of a word's contextual embeddings, and fill-mask."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hfkit.engine.architectures import get_max_length
from hfkit.engine.batching import Batch, run_batches
from hfkit.engine.encoder import build_encoder_runner, load_encoder_model
from hfkit.engine.lm_head import compute_logits_at
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import format_tokens, get_special_token_affixes, tokenize
from hfkit.errors import InputError
from hfkit.inference.language_models import load_language_model
from hfkit.options import ModelOptions
from hfkit.results import Figure, Table
from hfkit.scratch.base import ScratchModel


def compare_word_senses(
    model: Any, sentences: list[str], spans: list[tuple[int, int]], options: ModelOptions
) -> list[Table | Figure | str]:
    """Return a word's cosine similarity between each pair of `sentences`, at every layer.

    `spans[i]` is the word's character range in `sentences[i]`. The word's embedding is the mean
    over its tokens.
    """
    loaded = load_encoder_model(model, options)
    runner, tokenizer = build_encoder_runner(loaded, options), loaded.tokenizer
    if not tokenizer.is_fast or not hasattr(loaded.model.config, "num_hidden_layers"):
        raise InputError(
            f"{loaded.name} has no fast tokenizer or no Transformer layers. Set --model to a "
            "Transformer such as BERT."
        )
    prefix_ids, suffix_ids = get_special_token_affixes(tokenizer)
    input_embeddings = loaded.model.get_input_embeddings().weight.detach()
    if isinstance(loaded.model, ScratchModel):  # its tokenizer does not add the BOS token
        prefix_ids = [tokenizer.bos_token_id]
    sequences, word_positions, static_embeddings, sentence_rows = [], [], [], list[list[Any]]()
    for encoding, sentence, (start, end) in zip(
        tokenize(tokenizer, sentences, spans=True), sentences, spans, strict=True
    ):
        assert encoding.spans is not None
        token_indices = [
            index
            for index, (token_start, token_end) in enumerate(encoding.spans.tolist())
            if token_start < end and token_end > start
        ]
        sequences.append(_to_sequence(runner, [*prefix_ids, *encoding.ids.tolist(), *suffix_ids]))
        word_ids = encoding.ids[token_indices].tolist()
        if not word_ids or tokenizer.unk_token_id in word_ids:
            raise InputError(f"{loaded.name} has no tokens for {sentence[start:end]!r}.")
        word_positions.append(np.add(token_indices, len(prefix_ids)))
        static_embeddings.append(input_embeddings[word_ids].float().mean(0).cpu())
        sentence_rows.append(
            [len(sentence_rows) + 1, " ".join(format_tokens(tokenizer, word_ids)), sentence]
        )

    # By sentence index: [the input embedding and each hidden state, hidden_size].
    embeddings: dict[int, torch.Tensor] = {}

    def embed_batch(batch: Batch) -> None:
        hidden_states = runner.run(batch.inputs, output_hidden_states=True).hidden_states
        for index, flat_indices in zip(
            batch.sequence_indices, batch.token_indices_by_sequence, strict=True
        ):
            rows = flat_indices[word_positions[index]].tolist()
            means = [states.flatten(0, 1)[rows].float().mean(0).cpu() for states in hidden_states]
            embeddings[index] = torch.stack([static_embeddings[index], *means])

    run_batches(runner, sequences, embed_batch)
    similarities = {
        f"{i + 1} and {j + 1}": [
            round(value, 4)
            for value in functional.cosine_similarity(embeddings[i], embeddings[j]).tolist()
        ]
        for i, j in combinations(range(len(sentences)), 2)
    }
    layers = list(range(len(embeddings[0]) - 1))
    layer_rows = zip(["static", *map(str, layers)], *similarities.values(), strict=True)
    series = [{"name": name, "x": layers, "y": values[1:]} for name, values in similarities.items()]
    title = "The word's cosine between sentences"
    return [
        Table("Sentences", ["#", "the word's tokens", "text"], sentence_rows),
        Table(title, ["layer", *similarities], list(map(list, layer_rows))),
        Figure("curve", title, {"series": series, "x_axis": "layer", "y_axis": "cosine"}),
        "Static is the input embedding. Layer 0 adds the position, and later layers add the "
        f"context. {runner.signature}",
    ]


def fill_masks(
    model: Any, split_sentences: list[list[str]], top_k: int, options: ModelOptions
) -> list[Table | Figure | str]:
    """Return a table and a plot of the `top_k` most probable tokens for each mask.

    Each of `split_sentences` is a sentence split at its masks.
    """
    runner = load_language_model(model, None, options)
    name, tokenizer = runner.loaded.name, runner.loaded.tokenizer
    if runner.causal:
        raise InputError(
            f"{name} is a causal LM, not a masked LM. Set --model to a model such as BERT, "
            "or use: hfkit generate --next 10"
        )
    texts = [tokenizer.mask_token.join(fragments) for fragments in split_sentences]
    sequences = [_to_sequence(runner, ids) for ids in tokenizer(texts, verbose=False).input_ids]
    mask_logits: dict[int, torch.Tensor] = {}  # by sentence index: [masks, vocab_size]

    def predict_batch(batch: Batch) -> None:
        mask_indices = [
            flat_indices[sequences[index] == tokenizer.mask_token_id]
            for index, flat_indices in zip(
                batch.sequence_indices, batch.token_indices_by_sequence, strict=True
            )
        ]
        logits = compute_logits_at(
            runner, batch.inputs, torch.from_numpy(np.concatenate(mask_indices))
        ).cpu()
        mask_logits.update(
            zip(batch.sequence_indices, logits.split(list(map(len, mask_indices))), strict=True)
        )

    run_batches(replace(runner, thread_safe=False), sequences, predict_batch)
    parts: list[Table | Figure | str] = []
    for index, fragments in enumerate(split_sentences):
        all_probs = mask_logits[index].double().softmax(1)[:, : len(tokenizer)]
        top_probs, top_ids = all_probs.topk(min(top_k, len(tokenizer)))
        for mask_index, ids in enumerate(top_ids.tolist()):
            suffix = f" (gap {mask_index + 1})" if len(fragments) > 2 else ""
            title, tokens = "[MASK]".join(fragments) + suffix, format_tokens(tokenizer, ids)
            probs = [round(prob, 4) for prob in top_probs[mask_index].tolist()]
            rows = list(map(list, zip(tokens, probs, strict=True)))
            no_bounds = [None] * len(tokens)
            bars = {"labels": tokens, "values": probs, "low": no_bounds, "high": no_bounds}
            parts += [Table(title, ["filler", "probability"], rows), Figure("bars", title, bars)]
    return [*parts, f"Each mask is filled with a single token. {runner.signature}"]


def _to_sequence(runner: ModelRunner, ids: list[int]) -> np.ndarray:
    """Return `ids` as an array. Raises InputError if they exceed the model's maximum length."""
    if len(ids) > (max_length := get_max_length(runner.model, runner.loaded.tokenizer)):
        raise InputError(
            f"A sentence has {len(ids):,} tokens, but the maximum length of {runner.loaded.name} "
            f"is {max_length:,}."
        )
    return np.array(ids, np.int32)

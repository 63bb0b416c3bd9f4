"""An n-gram language model with add-k or interpolated Kneser–Ney smoothing.

The contexts form a trie. The root is the empty context, and a child extends its parent's context
by one earlier token. A (node, token) pair is encoded as the key node * vocab_size + token, so that
sorted tensors and binary search replace dictionaries.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from hfkit.scratch.base import ScratchConfig, ScratchModel


class NgramConfig(ScratchConfig):
    model_type = "hfkit-ngram"
    add_k: float | None = None  # None selects Kneser–Ney interpolation of all orders
    discounts: list[float] | None = None  # indexed by context length
    branches: int = 0  # the number of trie edges
    grams: int = 0  # the number of distinct n-grams


class NgramForCausalLM(ScratchModel):
    config_class = NgramConfig

    def __init__(self, config: NgramConfig) -> None:
        super().__init__(config)
        # The sorted keys of (parent node, earlier token). Edge i leads to node i + 1.
        self.branches = nn.Buffer(torch.zeros(config.branches, dtype=torch.long))
        # The sorted keys of (node, next token), and the count of each.
        self.grams = nn.Buffer(torch.zeros(config.grams, dtype=torch.long))
        self.counts = nn.Parameter(torch.zeros(config.grams), requires_grad=False)
        self.post_init()

    def compute_outputs(self, input_ids: torch.Tensor) -> dict[str, Any]:
        """Return the smoothed log-probabilities as the logits."""
        vocab_size, device = self.config.vocab_size, input_ids.device
        contexts = self.get_context_windows(input_ids).flatten(0, 1)
        probs = torch.full((len(contexts), vocab_size), 1 / vocab_size, device=device)
        nodes = torch.zeros(len(contexts), dtype=torch.long, device=device)
        for depth in range(self.config.context + 1):
            if depth:
                keys = nodes * vocab_size + contexts[:, -depth]
                edges = torch.searchsorted(self.branches, keys).clamp(max=len(self.branches) - 1)
                nodes = torch.where(self.branches[edges] == keys, edges + 1, -1)  # -1: unseen
            if self.config.add_k is None:
                # Discount each count, and distribute that mass by the lower-order probabilities.
                counts, discount = self._get_next_token_counts(nodes), self.config.discounts[depth]
                totals, backoff_mass = counts.sum(1, True), discount * (counts > 0).sum(1, True)
                probs = torch.where(
                    totals > 0, ((counts - discount).relu() + backoff_mass * probs) / totals, probs
                )
        if self.config.add_k is not None:
            counts = self._get_next_token_counts(nodes) + self.config.add_k
            probs = counts / counts.sum(1, True)
        return {"logits": probs.clamp(min=1e-37).log().unflatten(0, input_ids.shape)}

    def _get_next_token_counts(self, nodes: torch.Tensor) -> torch.Tensor:
        """Return the count of each token after each of `nodes`, as [nodes, vocab_size]."""
        vocab_size, (nodes, inverse) = self.config.vocab_size, nodes.unique(return_inverse=True)
        starts, ends = (torch.searchsorted(self.grams, (nodes + i) * vocab_size) for i in (0, 1))
        rows = torch.repeat_interleave(ends - starts)
        ngram_indices = (
            torch.arange(len(rows), device=rows.device) + (ends - (ends - starts).cumsum(0))[rows]
        )
        counts = self.counts.new_zeros(len(nodes), vocab_size)
        counts[rows, self.grams[ngram_indices] % vocab_size] = self.counts[ngram_indices]
        return counts[inverse]

    def get_input_embeddings(self) -> None:
        """Return None: a count-based model has no embeddings."""


def fit_ngram_model(sequences: Sequence[np.ndarray], config: NgramConfig) -> NgramForCausalLM:
    """Return a model with the n-gram counts of `sequences`, each of which ends with the EOS id.

    Sets `config.discounts`, `config.branches` and `config.grams`.
    """
    vocab_size, padding = config.vocab_size, np.full(config.context, config.bos_token_id)
    tokens = np.concatenate([span for ids in sequences for span in (padding, ids)]).astype(np.int64)
    is_target = np.concatenate([np.arange(-config.context, len(ids)) >= 0 for ids in sequences])
    positions = np.flatnonzero(is_target)

    nodes, edge_keys = np.zeros(len(positions), np.int64), [np.zeros(0, np.int64)]
    ngram_keys = [tokens[positions]]  # [depth][position]: the key of the node and the next token
    for depth in range(1, config.context + 1):
        keys, inverse = np.unique(
            nodes * vocab_size + tokens[positions - depth], return_inverse=True
        )
        nodes = 1 + sum(map(len, edge_keys)) + inverse
        edge_keys.append(keys)
        ngram_keys.append(nodes * vocab_size + tokens[positions])

    # The highest order has raw counts. A lower order matters only where the higher one is sparse,
    # so it has continuation counts: the number of distinct longer contexts (Kneser and Ney).
    count_tables = [np.unique(ngram_keys[-1], return_counts=True)]
    for depth in range(config.context - 1, -1, -1) if config.add_k is None else ():
        _, first_indices = np.unique(ngram_keys[depth + 1], return_index=True)
        count_tables.insert(0, np.unique(ngram_keys[depth][first_indices], return_counts=True))
    # n1 and n2 are the numbers of n-grams with a count of 1 and of 2.
    counts_of_counts = [[max(1, (counts == n).sum()) for n in (1, 2)] for _, counts in count_tables]
    config.discounts = [float(n1 / (n1 + 2 * n2)) for n1, n2 in counts_of_counts]

    keys, counts = map(np.concatenate, zip(*count_tables, strict=True))
    state_dict = {"branches": np.concatenate(edge_keys), "grams": keys, "counts": counts}
    config.branches, config.grams = len(state_dict["branches"]), len(keys)
    model = NgramForCausalLM(config)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in state_dict.items()})
    return model

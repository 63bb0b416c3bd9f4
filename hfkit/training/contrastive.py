"""The in-batch contrastive loss of sentence encoders, with gradient caching."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from hfkit.engine.dropout import FastDropout
from hfkit.training.loss_module import reseed_mps

LOSS_NAME = "MultipleNegativesRankingLoss"  # in sentence-transformers, which does not mask
_COSINE_SCALE = 20.0  # the inverse temperature of sentence-transformers
# Stored activations, as tokens x hidden size x layers. Each unit takes about 100 bytes.
_CPU_ACTIVATION_BUDGET = 20_000_000
_GPU_BYTES_PER_UNIT = 300  # which leaves two thirds of the memory free
_CPU_CHUNK_TOKENS = 2048  # larger activations overflow the cache

Features = dict[str, Any]


class ContrastiveLoss(torch.nn.Module):
    """InfoNCE: each anchor must select its positive among all the candidates of the batch.

    The columns are the anchors, their positives, and any negatives. The anchor's other positives
    are masked. Rows beyond an activation budget are encoded without storing activations, and again
    chunk by chunk in the backward pass, so memory does not grow with the batch size.
    """

    def __init__(self, model: Any, uses_cosine: bool, activation_budget: int | None = None) -> None:
        """Without `uses_cosine`, a logit is a dot product. The budget defaults by device."""
        super().__init__()
        self.model, self._activation_budget = model, activation_budget
        self._uses_cosine = uses_cosine
        config = model.transformers_model.config
        self._units_per_token = config.hidden_size * config.num_hidden_layers
        self._positive_ids: dict[int, set[int]] = {}

    def assign_labels(self, columns: Sequence[Sequence[str]]) -> list[list[int]]:
        """Record the positives in the text `columns`, and return each row's label: its text ids."""
        ids: dict[str, int] = {}
        labels = [
            [ids.setdefault(text, len(ids)) for text in row] for row in zip(*columns, strict=True)
        ]
        self._positive_ids = defaultdict(set)
        for anchor_id, positive_id, *_ in labels:
            self._positive_ids[anchor_id].add(positive_id)
        return labels

    def forward(self, columns: list[Features], labels: torch.Tensor) -> torch.Tensor:
        anchors, *candidates = (vectors.float() for vectors in self._encode(columns))
        anchor_ids, candidate_ids = labels[:, 0].tolist(), labels[:, 1:].T.flatten().tolist()
        is_masked = torch.tensor(
            [
                [name in self._positive_ids[anchor] for name in candidate_ids]
                for anchor in anchor_ids
            ]
        ).fill_diagonal_(False)
        vectors = torch.cat(candidates)
        if self._uses_cosine:
            anchors = _COSINE_SCALE * functional.normalize(anchors)
            vectors = functional.normalize(vectors)
        logits = (anchors @ vectors.T).masked_fill(is_masked.to(anchors.device), -torch.inf)
        return functional.cross_entropy(logits, torch.arange(len(anchors), device=anchors.device))

    def _encode(self, columns: list[Features]) -> list[torch.Tensor]:
        device = columns[0]["input_ids"].device
        remaining_tokens = self._get_activation_budget(device) // self._units_per_token
        chunk_tokens = remaining_tokens // 2
        if device.type == "cpu":
            chunk_tokens = min(chunk_tokens, _CPU_CHUNK_TOKENS)
        # Only the first pass goes through DistributedDataParallel, which expects one in each step.
        model, unwrapped_model = self.model, getattr(self.model, "module", self.model)
        outputs: list[torch.Tensor] = []
        for features in columns:
            row_count, length = features["input_ids"].shape
            step, chunks = max(1, chunk_tokens // length), list[torch.Tensor]()
            for start in range(0, row_count, step):
                chunk = {
                    key: value[start : start + step] if torch.is_tensor(value) else value
                    for key, value in features.items()
                }
                remaining_tokens -= int(chunk["attention_mask"].sum())
                if remaining_tokens >= 0 or not (outputs or chunks):
                    chunks.append(_embed(model, chunk))
                else:
                    chunks.append(checkpoint(_embed_repeatably, model, chunk, use_reentrant=False))
                model = unwrapped_model
            outputs.append(torch.cat(chunks))
        return outputs

    def _get_activation_budget(self, device: torch.device) -> int:
        if self._activation_budget is None and device.type == "cuda":
            return torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_UNIT
        return self._activation_budget or _CPU_ACTIVATION_BUDGET


def _embed(model: Any, features: Features) -> torch.Tensor:
    return model(dict(features))["sentence_embedding"]


def _embed_repeatably(model: Any, features: Features) -> torch.Tensor:
    """The backward pass runs outside the Trainer's FastDropout, but must draw the same masks."""
    if features["input_ids"].is_mps:
        reseed_mps()
    with FastDropout() if features["input_ids"].is_cpu else nullcontext():
        return _embed(model, features)

"""The loss of a pretrained causal or masked language model, on packed rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from hfkit.engine import frozen_layers, packing
from hfkit.engine.architectures import get_capabilities, get_position_offset, uses_dynamic_rope
from hfkit.engine.attention import PACKED
from hfkit.engine.attention.flash_varlen import supports_varlen
from hfkit.engine.batching import build_packed_inputs
from hfkit.engine.chunked_loss import compute_chunked_loss
from hfkit.engine.loading.mmap_weights import MappedFiles
from hfkit.engine.transfer import copy_to_device
from hfkit.training.cuda_graphs import IGNORE_INDEX
from hfkit.training.loss_module import LossModule
from hfkit.training.memory_plan import has_dropout
from hfkit.training.next_token import collate_rows
from hfkit.training.spec import Row
from hfkit.training.tuning import FULL_TUNING

_LENGTH_STEP = 16  # of a packed row on a CPU, since oneDNN compiles a kernel for each length
_MIN_SHARED_FRACTION = 0.05  # of the tokens, for shared prefixes to repay their gathers
# The architectures whose head is linear except for a soft cap, or for a factor.
_SOFTCAP_TYPES = ("gemma2", "gemma3_text")
_LOGIT_SCALES = {"cohere": lambda c: c.logit_scale, "granite": lambda c: 1 / c.logits_scaling}


class HostRows:
    """Rows that Trainer leaves on the host, so that packing them never waits for the device.

    A row has the arrays input_ids and labels: position i predicts labels[i], unless it is ignored.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows


def collate_on_host(rows: Sequence[Row]) -> dict[str, Any]:
    """Return the inputs of LanguageModelLoss. Trainer counts the step's tokens in `labels`."""
    labels = collate_rows(0, [{"labels": row["labels"]} for row in rows])["labels"]
    return {"batch": HostRows(rows), "labels": labels}


def can_pack(model: Any) -> bool:
    """Return whether `model` gives the same outputs on packed rows."""
    return get_capabilities(model).supports_packing and not uses_dynamic_rope(model.config)


def can_chunk_loss(model: Any) -> bool:
    """Return whether the logits of `model` are a known function of its nn.Linear head."""
    architecture, model_type = get_capabilities(model), model.config.model_type
    is_known = architecture.has_linear_lm_head or (
        architecture.supports_packing and model_type in (*_SOFTCAP_TYPES, *_LOGIT_SCALES)
    )
    return is_known and type(model.get_output_embeddings()) is nn.Linear


class LanguageModelLoss(LossModule):
    """The mean cross-entropy over the labelled tokens of a whole step, in all its processes.

    `model` already has its adapters and frozen parameters. A batch of more than `token_budget`
    tokens runs in several passes. `files` is as in `frozen_layers.compute_output`.
    """

    accepts_loss_kwargs = True  # so Trainer passes the step's token count, and sums the losses
    supports_cuda_graphs = False

    def __init__(
        self, model: Any, causal: bool, token_budget: int, files: MappedFiles | None = None
    ) -> None:
        self.is_packed, self.has_chunked_loss = can_pack(model), can_chunk_loss(model)
        super().__init__(model, FULL_TUNING)
        self.causal, self.token_budget, self.files = causal, token_budget, files
        self.can_share_prefixes = causal and not has_dropout(model.config)
        if self.is_packed:
            model.set_attn_implementation(PACKED)
            frozen_layers.fuse_rms_norms(model)
        elif getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
            model.set_attn_implementation("eager")  # sdpa ignores the soft cap
        self._no_split_modules = model._no_split_modules  # the layers that FSDP wraps
        # DDP would broadcast these, and so write to the read-only memory maps.
        self._ddp_params_and_buffers_to_ignore = [
            *(name for name, parameter in self.named_parameters() if not parameter.requires_grad),
            *(name for name, _ in self.named_buffers()),
        ]
        self.saves_frozen_weights = False  # as FSDP needs, which also initializes from the state

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """A checkpoint holds only the trainable weights."""
        if self.saves_frozen_weights:
            return nn.Module.state_dict(self, *args, **kwargs)
        return {name: p.detach() for name, p in self.named_parameters() if p.requires_grad}

    def get_output_embeddings(self) -> nn.Module:
        return self.network.get_output_embeddings()

    def tie_weights(self) -> None:
        """accelerate calls this after it moves the model to the meta device for sharding."""
        self.network.tie_weights()

    def split_batch(self, inputs: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            inputs | {"batch": HostRows(rows)} for rows in self._split_rows(inputs["batch"].rows)
        ]

    def _split_rows(self, rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
        """Yield consecutive rows within the token budget, in parts of about equal size."""
        while rows:
            lengths = [len(row["input_ids"]) for row in rows]
            sizes = np.cumsum(lengths)
            if not self.is_packed:
                sizes = np.multiply(list(accumulate(lengths, max)), np.arange(1, len(rows) + 1))
            even_size = sizes[-1] / -(-sizes[-1] // self.token_budget)
            count = min(
                sizes.searchsorted(even_size) + 1, sizes.searchsorted(self.token_budget, "right")
            )
            stop = max(1, int(count))
            yield rows[:stop]
            rows = rows[stop:]

    def forward(
        self, batch: HostRows, labels: torch.Tensor, num_items_in_batch: Any = None
    ) -> dict[str, torch.Tensor]:
        """In evaluation, `sums` has each row's NLL, correct predictions and token count."""
        label_counts = np.array([(row["labels"] != IGNORE_INDEX).sum() for row in batch.rows])
        token_count = int(label_counts.sum()) if num_items_in_batch is None else num_items_in_batch
        if self.training:
            return {"loss": self._score_rows(batch.rows, labels.device)[0] / token_count}
        parts = [self._score_rows(rows, labels.device)[1] for rows in self._split_rows(batch.rows)]
        scores = functional.pad(torch.cat(parts), (0, 1), value=1)
        row_indices = copy_to_device(np.arange(len(batch.rows)).repeat(label_counts), labels.device)
        sums = scores.new_zeros(len(batch.rows), 3).index_add_(0, row_indices, scores)
        return {"loss": sums[:, 0].sum() / token_count, "sums": sums}

    def _score_rows(self, rows: Sequence[Row], device: torch.device) -> tuple[Any, Any]:
        """Return what `compute_chunked_loss` does, for the labelled tokens of `rows` in order."""
        build_inputs = self._build_packed_inputs if self.is_packed else self._build_padded_inputs
        inputs, token_indices = build_inputs([row["input_ids"] for row in rows], device)
        labels = np.concatenate([row["labels"] for row in rows]).astype(np.int64)
        indices, targets = (
            copy_to_device(array[labels != IGNORE_INDEX], device)
            for array in (token_indices, labels)
        )
        if self.causal:
            inputs["use_cache"] = False
        if not self.has_chunked_loss:
            logits = self.network(**inputs).logits.flatten(0, 1)[indices].float()
            nll = functional.cross_entropy(logits, targets, reduction="none")
            return nll.sum(), torch.stack([nll.detach(), logits.argmax(1) == targets], 1)
        # The loss replaces the head's forward pass, inside any hooks that FSDP has on the head.
        head, scores = self.get_output_embeddings(), list[torch.Tensor]()
        head.forward = partial(self._run_head, head, indices, targets, scores)
        try:
            self.network(**inputs)
        finally:
            del head.forward
        return scores[0], scores[1]

    def _run_head(
        self, head: Any, indices: Any, targets: Any, outputs: list[Any], hidden: torch.Tensor
    ) -> torch.Tensor:
        config, hidden = self.config, hidden.flatten(0, -2).index_select(0, indices)
        if get_scale := _LOGIT_SCALES.get(config.model_type):
            hidden = hidden * get_scale(config)
        softcap = config.final_logit_softcapping if config.model_type in _SOFTCAP_TYPES else None
        outputs += compute_chunked_loss(hidden, head, targets, self.files, softcap)
        return outputs[0]

    def _build_packed_inputs(
        self, sequences: list[np.ndarray], device: torch.device
    ) -> tuple[dict[str, Any], np.ndarray]:
        """Return the model's inputs, and the index of each token in the flattened output."""
        dtype = frozen_layers.get_matmul_dtype(torch.empty(0, device=device))
        use_varlen = supports_varlen(self.config, device, dtype)
        lengths = packing.get_lengths(sequences)
        shared_lengths = np.zeros_like(lengths)
        if self.can_share_prefixes and not use_varlen:
            # Each row keeps its last token, as block attention needs the rows to end in order.
            shared_lengths = np.minimum(
                packing.compute_shared_lengths(sequences, True), lengths - 1
            )
            shared_lengths *= shared_lengths.sum() > _MIN_SHARED_FRACTION * lengths.sum()
        token_count = lengths.sum()
        if device.type == "cpu" and (
            padding := (shared_lengths.sum() - token_count) % _LENGTH_STEP
        ):
            lengths, shared_lengths = np.append(lengths, padding), np.append(shared_lengths, 0)
        row = packing.pack_row(lengths, shared_lengths)
        input_ids, token_indices = (
            np.zeros((1, row.size), np.int64),
            row.token_indices[:token_count],
        )
        input_ids[0, token_indices] = np.concatenate(sequences)
        offset = get_position_offset(get_capabilities(self.network), self.config)
        inputs = build_packed_inputs(
            row, self.causal, device, dtype if use_varlen else None, offset
        )
        return inputs | {"input_ids": copy_to_device(input_ids, device)}, token_indices

    def _build_padded_inputs(
        self, sequences: list[np.ndarray], device: torch.device
    ) -> tuple[dict[str, Any], np.ndarray]:
        pad_token_id = getattr(self.config, "pad_token_id", None) or 0
        inputs = collate_rows(pad_token_id, [{"input_ids": ids} for ids in sequences])
        token_indices = np.flatnonzero(inputs["attention_mask"].numpy())
        return {
            name: copy_to_device(t.numpy(), device) for name, t in inputs.items()
        }, token_indices

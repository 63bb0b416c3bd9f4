"""Fast paths for training. A patched model has the same outputs, and saves as a stock one."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutput
from transformers.pytorch_utils import Conv1D

from hfkit.engine import attention
from hfkit.engine.architectures import get_capabilities, get_position_offset
from hfkit.engine.attention.flash_varlen import VarlenAttention, supports_varlen
from hfkit.engine.batching import build_packed_inputs
from hfkit.engine.cls_pruning import can_pack, prune_last_layer_to_cls
from hfkit.engine.linear import matmul
from hfkit.engine.packing import pack_row

# Packed rows are padded to a multiple of this, since oneDNN compiles a kernel for each length.
_LENGTH_STEP = 16
# The size of the packed row, set while a training step is captured in a CUDA graph.
STATIC_ROW_SIZE: ContextVar[int | None] = ContextVar("static_row_size", default=None)
MIN_ROW_SIZE_STEP = 128
MASKED_LOGIT = -1e4  # excludes a token, and is finite in half precision


class _OnednnMatmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor, bias: Any) -> torch.Tensor:
        context.save_for_backward(x, weight)
        return matmul.compute_linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = context.saved_tensors
        needs_grad, rows = context.needs_input_grad, grad.flatten(0, -2)
        return (
            matmul.compute_linear(grad, weight.T) if needs_grad[0] else None,
            matmul.compute_linear(rows.T, x.flatten(0, -2).T) if needs_grad[1] else None,
            rows.sum(0) if needs_grad[2] else None,
        )


def _should_use_onednn() -> bool:
    return matmul.AVX512 and matmul.has_onednn_linear(torch.float32)


def _apply_linear(x: torch.Tensor, weight: torch.Tensor, bias: Any) -> torch.Tensor:
    is_cpu_float32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_cpu_float32 and _should_use_onednn():
        return _OnednnMatmul.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


class _Linear(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _apply_linear(x, self.weight, self.bias)


class _Conv1D(Conv1D):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _apply_linear(x, self.weight.T, self.bias)


def use_onednn_linear(model: nn.Module) -> None:
    """Run the linear layers of `model` on oneDNN, if that is faster on this processor."""
    for module in model.modules() if _should_use_onednn() else ():
        if onednn_class := {nn.Linear: _Linear, Conv1D: _Conv1D}.get(type(module)):
            module.__class__ = onednn_class


class PrunedEmbedding(nn.Module):
    """The rows of an embedding matrix that the data uses.

    Adam without weight decay never updates the other rows, yet in a multilingual model it would
    spend most of each step on them.
    """

    def __init__(self, embedding: nn.Embedding, ids: np.ndarray) -> None:
        super().__init__()
        self._full_embedding = [embedding]  # a list keeps it out of the parameters
        self._ids = torch.from_numpy(ids).long()
        self.weight = nn.Parameter(
            embedding.weight.detach()[self._ids], embedding.weight.requires_grad
        )
        row_indices = torch.zeros(embedding.num_embeddings, dtype=torch.long)
        row_indices[self._ids] = torch.arange(len(ids))
        self.row_indices = nn.Buffer(row_indices, persistent=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return functional.embedding(self.row_indices[ids], self.weight)

    def merge_rows(self) -> nn.Embedding:
        """Return the full embedding, with the trained rows written into it."""
        [embedding] = self._full_embedding
        embedding.weight.data[self._ids] = self.weight.detach().cpu()
        return embedding


class RestrictedLmHead(nn.Module):
    """The logits of a new seq2seq model for only the tokens that occur in its targets.

    Half of a joint vocabulary belongs to the source. The model's logit bias masks those tokens,
    so skipping them changes no probability. Label smoothing is spread over the rest.
    """

    def __init__(self, model: Any, ids: np.ndarray) -> None:
        super().__init__()
        self.ids = nn.Buffer(torch.from_numpy(ids).long(), persistent=False)
        model.final_logits_bias.fill_(MASKED_LOGIT)[0, self.ids] = 0

    def forward(self, model: Any, inputs: dict[str, Any], labels: torch.Tensor) -> tuple[Any, Any]:
        """Return the logits, and the labels as column indices of the logits."""
        weight = model.get_output_embeddings().weight.index_select(0, self.ids)
        columns = torch.searchsorted(self.ids, labels).where(labels >= 0, labels)
        return _apply_linear(model.base_model(**inputs)[0], weight, None), columns


def prune_input_embeddings(model: Any, ids: np.ndarray | None) -> Callable[[], None]:
    """Train only the rows `ids` of the input embeddings. Return a function that restores them."""
    embedding = model.get_input_embeddings()
    if ids is None or type(embedding) is not nn.Embedding:
        return lambda: None
    pruned = PrunedEmbedding(embedding, ids)
    model.set_input_embeddings(pruned)
    return lambda: model.set_input_embeddings(pruned.merge_rows())


def get_bucket_step(size: int, min_step: int) -> int:
    """Return the spacing of static sizes near `size`: an eighth of the power of two below it."""
    return max(min_step, 1 << max(0, size.bit_length() - 4))


def pack_padded_batch(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """Return a padded batch as one packed row, which may end in a padding sequence."""
    mask, device = inputs["attention_mask"].bool(), inputs["attention_mask"].device
    offset = get_position_offset(get_capabilities(model), model.config)
    row_size, dtype = STATIC_ROW_SIZE.get(), torch.get_autocast_dtype("cuda")
    names = [name for name in ("input_ids", "token_type_ids") if inputs.get(name) is not None]
    if row_size is None:
        lengths = mask.sum(1).tolist()
        padding = -sum(lengths) % _LENGTH_STEP
        row = pack_row(np.array([length for length in (*lengths, padding) if length]))
        use_varlen = torch.is_autocast_enabled("cuda") and supports_varlen(
            model.config, device, dtype
        )
        packed = {name: functional.pad(inputs[name][mask], (0, padding))[None] for name in names}
        return packed | build_packed_inputs(
            row, False, device, dtype if use_varlen else None, offset
        )

    # For a CUDA graph: no shape depends on the mask, and padding repeats the last position.
    token_counts = mask.flatten().cumsum(0)
    ordinals = torch.arange(1, row_size + 1, device=device)
    indices = torch.searchsorted(token_counts, ordinals).clamp(max=mask.numel() - 1)
    offsets = functional.pad(mask.sum(1).cumsum(0), (1, 0))
    offsets = functional.pad(offsets, (0, 1), value=row_size).int()
    # The padding sequence is at most one bucket step long.
    max_length = max(mask.shape[1], get_bucket_step(row_size, MIN_ROW_SIZE_STEP))
    positions = (mask.cumsum(1) - 1).flatten()[indices]
    return {name: inputs[name].flatten()[indices][None] for name in names} | {
        "position_ids": positions[None] + offset,
        "packed_attention": VarlenAttention(offsets, max_length, False, dtype),
    }


def skip_padding(base_model: Any) -> None:
    """Make an encoder take and return padded batches, yet compute only their real tokens."""
    if not can_pack(base_model):
        return
    base_model.set_attn_implementation(attention.PACKED)
    stock_forward = base_model.forward

    def forward(input_ids: torch.Tensor, **inputs: Any) -> BaseModelOutput:
        mask = inputs["attention_mask"].bool()
        packed_inputs = pack_padded_batch(base_model, {"input_ids": input_ids, **inputs})
        states = stock_forward(**packed_inputs)[0]
        indices = (mask.flatten().cumsum(0) - 1).clamp(min=0)
        padded = states.squeeze(0).index_select(0, indices).unflatten(0, mask.shape)
        return BaseModelOutput(padded * mask[..., None])

    base_model.forward = forward


class ClassifierForward:
    """Computes a classifier's logits for a padded batch, packed if the architecture allows it."""

    def __init__(self, model: Any) -> None:
        self.supports_packing = can_pack(model)
        if self.supports_packing:
            prune_last_layer_to_cls(model)
            model.set_attn_implementation(attention.PACKED)

    def __call__(self, model: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        model_inputs = pack_padded_batch(model, inputs) if self.supports_packing else inputs
        return model(**model_inputs).logits[: len(inputs["input_ids"])]

"""Packed batches for sequence classifiers, which read only each text's first (CLS) token."""

import threading
from typing import Any

import torch

from hfkit.engine.architectures import get_capabilities
from hfkit.engine.encoder import get_layers


def prune_last_layer_to_cls(model: Any) -> None:
    """Reduce the packed states [1, tokens, size] to [texts, 1, size] after the last attention.

    The rest of the last layer then runs on one token per text, and the model's pooler and head
    find each text's first token at position 0, where they expect it.
    """
    last_layer, thread_state = get_layers(model)[-1], threading.local()

    def record_starts(_module: Any, _args: Any, kwargs: dict[str, Any]) -> None:
        thread_state.starts = kwargs["packed_attention"].starts

    def select_cls_states(_module: Any, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        return tuple(states[0, thread_state.starts, None] for states in args)

    last_layer.register_forward_pre_hook(record_starts, with_kwargs=True)
    module = last_layer.get_submodule(get_capabilities(model).post_attention_module)
    module.register_forward_pre_hook(select_cls_states)


def can_pack(model: Any) -> bool:
    """Return whether `model` is a bidirectional encoder that `prune_last_layer_to_cls` supports."""
    architecture = get_capabilities(model)
    return bool(architecture.post_attention_module) and not architecture.is_causal(model.config)

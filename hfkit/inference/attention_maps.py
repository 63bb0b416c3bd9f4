"""Computing a model's attention weights for one text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.engine.precision import NonFiniteError, call_with_fallback
from hfkit.engine.runner import ModelRunner


@torch.inference_mode()
def compute_attention_maps(
    runner: ModelRunner, ids: Sequence[int], decoder_ids: Sequence[int] = ()
) -> dict[str, np.ndarray]:
    """Return the weights [layers, heads, queries, keys] by type: "self", "masked" or "cross".

    `decoder_ids` are for an encoder-decoder. `runner` must not use packed attention.
    """
    inputs = {"input_ids": ids} | ({"decoder_input_ids": decoder_ids} if len(decoder_ids) else {})
    with suppress_hf_logging():
        runner.model.set_attn_implementation("eager")  # the fused kernels return no weights
        for module in runner.model.modules():  # T5's stacks have separate configs
            if hasattr(module, "set_attn_implementation"):
                module.set_attn_implementation("eager")
    tensors = {
        name: torch.tensor([list(row)], device=runner.device) for name, row in inputs.items()
    }

    def run_model() -> Any:
        outputs = runner.run(tensors, output_attentions=True)
        if not runner.precision.pop_checksum().isfinite():
            raise NonFiniteError
        return outputs

    outputs = call_with_fallback(runner.precision, run_model)
    attention_types = {
        "attentions": "masked" if runner.causal else "self",
        "encoder_attentions": "self",
        "decoder_attentions": "masked",
        "cross_attentions": "cross",
    }
    return {
        attention_type: torch.cat(layers).float().cpu().numpy()
        for field, attention_type in attention_types.items()
        if (layers := getattr(outputs, field, None))
    }

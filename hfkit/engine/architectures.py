"""The fast paths that are known to equal each architecture's plain forward pass.

tests/engine/test_architectures.py checks every entry. An unlisted architecture uses no fast path.
"""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Architecture:
    """The capabilities of one `model_type`."""

    supports_packing: bool = False  # attends through AttentionInterface and obeys position_ids
    has_linear_lm_head: bool = False  # the logits are the output layer's, with no scale or cap
    # In the feed-forward module: the linear layer, and the activation of its output.
    fused_activation: tuple[str, str] | None = None
    offsets_position_ids: bool = False  # positions start after the padding id, as in RoBERTa
    # In an encoder layer: the first module after which tokens no longer interact.
    post_attention_module: str = ""
    thread_safe: bool = True  # a forward pass does not mutate the model, so it can run concurrently
    supports_cuda_graphs: bool = False  # a training pass never synchronizes with the device

    def is_causal(self, config: Any) -> bool:
        """Return whether the model is known to use a causal attention mask with `config`."""
        return self.supports_packing and (
            not self.post_attention_module or getattr(config, "is_decoder", False)
        )


UNKNOWN = Architecture(thread_safe=False)
_LLAMA = Architecture(supports_packing=True, has_linear_lm_head=True)
_BERT_ACTIVATION = "dense", "intermediate_act_fn"
_BERT = Architecture(
    supports_packing=True,
    has_linear_lm_head=True,
    fused_activation=_BERT_ACTIVATION,
    post_attention_module="attention.output",
    supports_cuda_graphs=True,
)
_ROBERTA = replace(_BERT, offsets_position_ids=True)

ARCHITECTURES = {
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "mixtral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "qwen3_moe": _LLAMA,
    "smollm3": _LLAMA,
    "olmo2": _LLAMA,
    "phi3": _LLAMA,
    "gpt_neox": _LLAMA,
    "gemma": Architecture(
        supports_packing=True, has_linear_lm_head=True, fused_activation=("gate_proj", "act_fn")
    ),
    "gpt2": Architecture(
        supports_packing=True, has_linear_lm_head=True, fused_activation=("c_fc", "act")
    ),
    "phi": Architecture(
        supports_packing=True, has_linear_lm_head=True, fused_activation=("fc1", "activation_fn")
    ),
    "opt": Architecture(supports_packing=True, has_linear_lm_head=True),
    "gemma2": Architecture(supports_packing=True, fused_activation=("gate_proj", "act_fn")),
    "gemma3_text": Architecture(supports_packing=True, fused_activation=("gate_proj", "act_fn")),
    "cohere": Architecture(supports_packing=True),
    "granite": Architecture(supports_packing=True),
    "bloom": Architecture(has_linear_lm_head=True),
    "gpt_neo": Architecture(has_linear_lm_head=True, fused_activation=("c_fc", "act")),
    "falcon": Architecture(has_linear_lm_head=True),
    "mamba": Architecture(has_linear_lm_head=True),
    "bert": _BERT,
    "distilbert": replace(
        _BERT, fused_activation=("lin1", "activation"), post_attention_module="sa_layer_norm"
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "mpnet": Architecture(
        has_linear_lm_head=True, fused_activation=_BERT_ACTIVATION, offsets_position_ids=True
    ),
    **dict.fromkeys(
        ("t5", "marian", "bart", "mbart", "pegasus"), Architecture(supports_cuda_graphs=True)
    ),
    "m2m_100": Architecture(),
}


def get_capabilities(model: Any) -> Architecture:
    """Return the entry of ARCHITECTURES for `model`, or UNKNOWN.

    A subclass, a wrapper or remote code may compute anything, so only transformers' classes match.
    """
    if not type(model).__module__.startswith("transformers.models."):
        return UNKNOWN
    architecture = ARCHITECTURES.get(model.config.model_type, UNKNOWN)
    if any(getattr(model.config, f"{stack}_layerdrop", 0) for stack in ("encoder", "decoder")):
        # LayerDrop samples on the host, so a graph would skip the same layers in every step.
        architecture = replace(architecture, supports_cuda_graphs=False)
    return UNKNOWN if _overrides_attention(architecture, model.config) else architecture


def _overrides_attention(architecture: Architecture, config: Any) -> bool:
    """Return whether the config changes the attention that `model_type` implies."""
    is_causal = getattr(config, "is_causal", None)
    return bool(
        (is_causal is not None and is_causal != architecture.is_causal(config))
        or getattr(config, "use_bidirectional_attention", False)
        or getattr(config, "add_cross_attention", False)
    )


def get_position_offset(architecture: Architecture, config: Any) -> int:
    """Return the position id of a sequence's first token."""
    return config.pad_token_id + 1 if architecture.offsets_position_ids else 0


def uses_dynamic_rope(config: Any) -> bool:
    """Return whether the rotary embeddings depend on the longest sequence in the batch."""
    rope_parameters = str(getattr(config, "rope_parameters", None))
    return "longrope" in rope_parameters or "dynamic" in rope_parameters


def get_max_positions(model: Any) -> int | None:
    """Return the maximum sequence length in the config of `model`, or None if it has no limit."""
    config = model.config.get_text_config()
    for name in ("max_position_embeddings", "n_positions", "max_seq_len", "context_length"):
        if (limit := getattr(config, name, None)) and limit > 0:
            # RoBERTa and its derivatives reserve the positions up to the padding index.
            embeddings = getattr(model.base_model, "embeddings", None)
            position_embeddings = getattr(embeddings, "position_embeddings", None)
            padding_index = getattr(position_embeddings, "padding_idx", None)
            return limit - (0 if padding_index is None else padding_index + 1)
    return None


def get_max_length(model: Any, tokenizer: Any) -> int:
    """Return an encoder's maximum input length. Many tokenizers state none, or a wrong one."""
    return get_max_positions(model) or min(tokenizer.model_max_length, 512)

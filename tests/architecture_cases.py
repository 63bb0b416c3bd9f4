"""The architectures under contract, each with its expected batch layout and LM head path."""

from tiny import TEXTS

_FAST_CAUSAL_TYPES = (
    "llama mistral mixtral qwen2 qwen3 qwen3_moe smollm3 olmo2 phi3 gpt_neox gemma gpt2 phi opt"
)
CAUSAL = {
    **dict.fromkeys(_FAST_CAUSAL_TYPES.split(), ("packed", "tiled_head")),
    **dict.fromkeys(["gemma2", "gemma3_text", "cohere", "granite"], ("packed", "model_head")),
    **dict.fromkeys(["bloom", "gpt_neo", "falcon", "mamba"], ("padded", "tiled_head")),
    **dict.fromkeys(["gptj", "rwkv", "xglm"], ("padded", "model_head")),
}
MASKED = {
    **dict.fromkeys(["bert", "distilbert", "roberta", "xlm-roberta"], ("packed", "tiled_head")),
    "mpnet": ("padded", "tiled_head"),
    "deberta-v2": ("padded", "model_head"),
    "electra": ("padded", "model_head"),
}
LONG = " ".join(TEXTS * 2)  # spans several attention blocks

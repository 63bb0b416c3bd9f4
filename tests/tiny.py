"""Tiny models with random weights, and reference values from transformers' forward pass."""

import functools

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, Tokenizer, processors

TEXTS = [
    "Kissa istuu matolla ja katsoo ikkunasta ulos, kun sataa lunta.",
    "Kissa istuu matolla ja nukkuu.",
    "Kissa istuu",
    "Hyvää päivää, äiti!",
    "Jag gick till affären för att köpa mjölk.",
    "ذهبت إلى السوق",
    "a",
]
SIZES = {
    "vocab_size": 1300,  # three LM-head tiles, of which the last is partial
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 300,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED_QUERY = {"num_key_value_heads": 2, "head_dim": 8}
SLIDING_WINDOW = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
CONFIG_OVERRIDES = {
    "llama": GROUPED_QUERY,
    "mistral": GROUPED_QUERY | {"sliding_window": 6},
    "mixtral": GROUPED_QUERY | {"num_local_experts": 4, "sliding_window": 6},
    "qwen2": GROUPED_QUERY | SLIDING_WINDOW | {"use_sliding_window": True},
    "qwen3": GROUPED_QUERY | SLIDING_WINDOW | {"use_sliding_window": True},
    "qwen3_moe": GROUPED_QUERY
    | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "smollm3": GROUPED_QUERY | {"no_rope_layer_interval": 2},
    "olmo2": GROUPED_QUERY,
    "phi3": {"num_key_value_heads": 2, "sliding_window": 6},
    "gemma": GROUPED_QUERY,
    "gemma2": GROUPED_QUERY
    | SLIDING_WINDOW
    | {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.3},
    "gemma3_text": GROUPED_QUERY | SLIDING_WINDOW | {"final_logit_softcapping": 2.0},
    "cohere": {"num_key_value_heads": 2, "logit_scale": 0.5},
    "granite": GROUPED_QUERY | {"logits_scaling": 3.0},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 16},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 6},
    "gptj": {"rotary_dim": 4},
    "rwkv": {"rescale_every": 1, "attention_hidden_size": 32},
    "distilbert": {"hidden_dim": 64},
    "t5": {"d_ff": 64, "d_kv": 8},
}


@functools.cache
def build_tiny_tokenizer(framed=False, adds_bos=False):
    """Return a cached byte-level BPE tokenizer. Copy it before modifying it.

    `framed` adds BOS and EOS as an encoder's CLS and SEP tokens; `adds_bos` adds only BOS.
    """
    bpe = ByteLevelBPETokenizer()
    special_tokens = ["<pad>", "<s>", "</s>", "<mask>"]
    bpe.train_from_iterator(TEXTS, 290, special_tokens=special_tokens, show_progress=False)
    if framed or adds_bos:
        bpe.post_processor = processors.TemplateProcessing(
            single="<s> $A </s>" if framed else "<s> $A",
            pair="<s> $A </s> $B:1 </s>:1",
            special_tokens=[("<s>", 1), ("</s>", 2)],
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        mask_token="<mask>",
        **{"cls_token": "<s>", "sep_token": "</s>"} if framed else {},
    )


def build_tiny_model(model_type, auto_class=transformers.AutoModelForCausalLM, **config_overrides):
    """Return a deterministic model in eval mode, with eager attention."""
    config = transformers.AutoConfig.for_model(
        model_type, **SIZES | CONFIG_OVERRIDES.get(model_type, {}) | config_overrides
    )
    torch.manual_seed(0)
    model = auto_class.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():  # large weights expose an omitted soft cap, scale or bias
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def save_tiny_model(
    model_type,
    output_directory,
    auto_class=transformers.AutoModelForCausalLM,
    dtype=torch.float32,
    **config_overrides,
):
    """Save a tiny model and a matching tokenizer, and return `output_directory`."""
    model = build_tiny_model(model_type, auto_class, **config_overrides)
    model.to(dtype).save_pretrained(output_directory)
    tokenizer = build_tiny_tokenizer(framed=auto_class is not transformers.AutoModelForCausalLM)
    tokenizer.save_pretrained(output_directory)
    return output_directory


def load_reference_model(name, auto_class=transformers.AutoModelForCausalLM):
    """Return the model in float32 with eager attention, and its reference tokenizer."""
    model = auto_class.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    return model, load_reference_tokenizer(name)


def load_reference_tokenizer(name):
    """Load tokenizer.json verbatim. AutoTokenizer supplies only special tokens and limits."""
    metadata = transformers.AutoTokenizer.from_pretrained(name)
    if not metadata.is_fast:  # MarianTokenizer has no tokenizer.json
        return metadata
    backend = Tokenizer.from_file(transformers.utils.cached_file(name, "tokenizer.json"))
    backend.no_padding()
    backend.no_truncation()
    return transformers.TokenizersBackend(
        tokenizer_object=backend,
        model_input_names=metadata.model_input_names,
        model_max_length=metadata.model_max_length,
        **metadata.special_tokens_map,
    )


@torch.no_grad()
def compute_reference_nll(model, token_ids):
    """Return the negative log-likelihood of each of `token_ids[1:]`, from one forward pass."""
    token_ids = torch.tensor([token_ids])
    logits = model(input_ids=token_ids).logits[0, :-1].double()
    return torch.nn.functional.cross_entropy(logits, token_ids[0, 1:], reduction="none").numpy()


def compute_reference_text_nll(model, tokenizer, text):
    """Return the negative log-likelihood of each token of `text`, after a BOS token."""
    token_ids = tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids
    return compute_reference_nll(model, [tokenizer.bos_token_id, *token_ids])


@torch.no_grad()
def compute_reference_masked_nll(model, tokenizer, text):
    """Return the negative log-likelihood of each token of `text` when only it is masked."""
    token_ids = torch.tensor(tokenizer(text).input_ids)
    token_nlls = []
    for position in range(1, len(token_ids) - 1):
        masked_ids = token_ids.clone()
        masked_ids[position] = tokenizer.mask_token_id
        logits = model(input_ids=masked_ids[None]).logits[0, position].double()
        token_nlls.append(-logits.log_softmax(0)[token_ids[position]].item())
    return token_nlls

"""Attention weights as heatmaps."""

from dataclasses import replace
from typing import Any

from hfkit.data.language_pair import LanguagePair
from hfkit.engine.architectures import get_capabilities, get_max_length
from hfkit.engine.encoder import load_encoder_model
from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.models import load_config
from hfkit.engine.runner import ModelRunner, build_runner
from hfkit.engine.tokenization import encode_with_special_tokens, format_tokens
from hfkit.errors import InputError
from hfkit.inference.attention_maps import compute_attention_maps
from hfkit.inference.language_models import get_bos_token_id
from hfkit.inference.seq2seq import DecodingConfig, load_translator, translate_lines
from hfkit.inference.seq2seq_prompts import SOURCE, TARGET
from hfkit.options import ModelOptions
from hfkit.results import Figure
from hfkit.scratch.base import ScratchModel

_MAX_TOKENS = 128
_TITLES = {"self": "Self-attention", "masked": "Masked self-attention", "cross": "Cross-attention"}


def build_attention_heatmaps(
    model: Any,
    texts: list[str],
    layer: int | None,
    head: int | None,
    language_pair: LanguagePair,
    options: ModelOptions,
) -> list[Figure | str]:
    """Return the attention heatmaps of `texts[0]`, followed by notes.

    `layer` and `head` count from 1. By default each layer has one heatmap, the mean over its heads.
    `layer` selects a layer and shows each of its heads; `head` selects a head. For a seq2seq model,
    `texts[1]` is the target text, which defaults to the model's output for `language_pair`.
    """
    runner, input_ids, target_ids, decoder_input_ids = _load_and_encode(
        model, texts, language_pair, options
    )
    name, tokenizer = runner.loaded.name, runner.loaded.tokenizer
    max_length = min(_MAX_TOKENS, get_max_length(runner.model, tokenizer))
    if (token_count := max(len(input_ids), len(decoder_input_ids))) > max_length:
        raise InputError(
            f"The text has {token_count:,} tokens, but the heatmap is limited to {max_length}. "
            "Shorten the text."
        )
    if not (attention_maps := compute_attention_maps(runner, input_ids, decoder_input_ids)):
        raise InputError(f"{name} has no attention layers. Set --model to a Transformer.")
    input_tokens = format_tokens(tokenizer, input_ids)
    axis_labels = {  # (query tokens, key tokens)
        "self": (input_tokens, input_tokens),
        "masked": (format_tokens(tokenizer, decoder_input_ids or input_ids),) * 2,
        "cross": (format_tokens(tokenizer, target_ids), input_tokens),
    }

    parts: list[Figure | str] = []
    for attention_type, weights in attention_maps.items():
        layers = _select_range("--layer", layer, len(weights))
        heads = _select_range("--head", head, weights.shape[1])
        query_tokens, key_tokens = axis_labels[attention_type]
        for layer_index in layers:
            matrices = (
                {f"head {index + 1}": weights[layer_index, index] for index in heads}
                if layer or head
                else {"all heads": weights[layer_index].mean(0)}
            )
            for head_label, matrix in matrices.items():
                title = f"{_TITLES[attention_type]}, layer {layer_index + 1}, {head_label}"
                heatmap = {
                    "rows": query_tokens,
                    "columns": key_tokens,
                    "values": matrix.astype(float).round(4).tolist(),
                    "x_axis": "attended to",
                    "y_axis": "attending",
                    "terminal": layer_index == layers[-1],
                }
                parts.append(Figure("heatmap", title, heatmap))
    parts.append(f"Each row sums to 1. {runner.signature}")
    if layer is None:
        parts.append(
            "The terminal shows the last layer, and --html all layers; --layer shows each head."
        )
    return parts


def _load_and_encode(
    model: Any, texts: list[str], language_pair: LanguagePair, options: ModelOptions
) -> tuple[ModelRunner, list[int], list[int], list[int]]:
    """Return the runner, the input ids, and a seq2seq model's target ids and decoder input ids."""
    config = (
        load_config(model, options)
        if isinstance(model, Checkpoint)
        else (model[0] if isinstance(model, tuple) else model).config
    )
    if config.is_encoder_decoder:
        translator = load_translator(model, options, language_pair, DecodingConfig(), texts[:1])
        prompt_config = translator.prompt_config
        targets = texts[1:] or list(translate_lines(translator, texts[:1], lambda _: None))
        target_ids = prompt_config.encode(targets, TARGET)[0].tolist()
        input_ids = prompt_config.encode(texts[:1], SOURCE)[0].tolist()
        decoder_input_ids = [prompt_config.decoder_start_token_id, *target_ids[:-1]]
        return translator.runner, input_ids, target_ids, decoder_input_ids
    if len(texts) > 1:
        raise InputError(
            "Only a seq2seq model accepts a second text. Put quotes around the whole text."
        )
    loaded = load_encoder_model(model, options)
    base_model = loaded.model.base_model
    is_causal = isinstance(base_model, ScratchModel) or get_capabilities(base_model).is_causal(
        config
    )
    runner = build_runner(replace(loaded, model=base_model), is_causal, options, pack=False)
    input_ids = encode_with_special_tokens(loaded.tokenizer, texts)[0][0].tolist()
    prefix_ids = [get_bos_token_id(runner)] if isinstance(base_model, ScratchModel) else []
    return runner, prefix_ids + input_ids, [], []


def _select_range(option: str, value: int | None, count: int) -> range:
    """Return the 0-based index of the 1-based `value`, or all `count` indices if it is None."""
    if value is not None and not 1 <= value <= count:
        raise InputError(f"{option} must be from 1 to {count} for this model, not {value}.")
    return range(value - 1, value) if value else range(count)

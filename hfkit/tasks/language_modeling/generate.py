"""Sampling texts from a causal language model, and marking those not in its training data."""

import unicodedata
from typing import Any

from hfkit import progress, results
from hfkit.data.columns import normalize_name
from hfkit.data.formats.text import read_text, split_lines
from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.inference import generation
from hfkit.inference.completions import find_stop
from hfkit.inference.language_models import TRAINING_ITEMS_FILE, load_language_model
from hfkit.options import ModelOptions

_DEFAULT_NEW_TOKENS, _DEFAULT_NEW_CHARACTERS = 50, 300
_MIN_SUBWORD_VOCAB_SIZE = 1000  # a smaller vocabulary is treated as characters
_DEFAULT_LIST_SAMPLE_COUNT = 20


def list_next_tokens(
    model: Any, options: ModelOptions, prompt: str, top_k: int
) -> list[dict[str, Any]]:
    """Return the `token` and `probability` of the `top_k` most probable tokens after `prompt`."""
    runner, prompt_ids = _load_and_encode(model, options, prompt)
    candidates = generation.predict_next_tokens(runner, prompt_ids, top_k)
    return [{"token": token, "probability": probability} for token, probability in candidates]


def generate_samples(
    model: Any,
    options: ModelOptions,
    prompt: str,
    *,
    sample_count: int | None,
    max_new_tokens: int | None,
    temperature: float,
    top_k: int | None,
    top_p: float,
    seed: int,
    stop_strings: list[str],
) -> list[dict[str, Any]]:
    """Return the `text` of each sample and, if the model's training list is saved, `new`."""
    runner, prompt_ids = _load_and_encode(model, options, prompt)
    is_list = getattr(runner.model.config, "hfkit", {}).get("is_list", False)
    if max_new_tokens is None:
        is_character_level = len(runner.loaded.tokenizer) < _MIN_SUBWORD_VOCAB_SIZE
        max_new_tokens = _DEFAULT_NEW_CHARACTERS if is_character_level else _DEFAULT_NEW_TOKENS
    if sample_count is None:
        sample_count = _DEFAULT_LIST_SAMPLE_COUNT if is_list and temperature else 1
    config = generation.SamplingConfig(max_new_tokens, temperature, top_k, top_p, seed)
    settings = vars(config) | runner.precision.get_settings()
    progress.log_info(results.format_signature(runner.loaded.model_info, settings))
    texts = generation.sample_texts(runner, prompt_ids, sample_count, config)
    if stop_strings:
        start = len(runner.loaded.tokenizer.decode(prompt_ids, skip_special_tokens=True))
        texts = [
            text[:start] + text[start:][: find_stop(text[start:], stop_strings)] for text in texts
        ]

    items_path = model.directory / TRAINING_ITEMS_FILE if isinstance(model, Checkpoint) else None
    if not (is_list and items_path and items_path.is_file()):
        return [{"text": text} for text in texts]
    training_items = set(map(normalize_name, split_lines(read_text(items_path).text)))
    return [{"text": text, "new": normalize_name(text) not in training_items} for text in texts]


def _load_and_encode(model: Any, options: ModelOptions, prompt: str) -> tuple[Any, Any]:
    runner = load_language_model(model, None, options)
    return runner, generation.encode_prompt(runner, unicodedata.normalize("NFC", prompt))

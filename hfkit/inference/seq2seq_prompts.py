"""Selecting the direction of an encoder-decoder: task prefixes and language codes."""

import copy
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hfkit.data.language import (
    detect_language,
    get_alpha3_code,
    get_language_name,
    normalize_language_code,
)
from hfkit.data.language_pair import LanguagePair
from hfkit.engine.loading.models import LoadedModel
from hfkit.engine.tokenization import encode_with_special_tokens, get_special_token_affixes
from hfkit.errors import InputError

SOURCE, TARGET = "text", "text_target"
# Models name the standard variety where ISO 639-1 names a group of them.
_STANDARD_VARIETIES = {"ar": "arb", "fa": "pes", "lv": "lvs", "ms": "zsm", "no": "nob", "sw": "swh"}


@dataclass(frozen=True)
class Seq2SeqPromptConfig:
    """The tokenizer, prefix and decoder tokens that select `direction`."""

    tokenizer: Any  # a copy with src_lang and tgt_lang set
    direction: LanguagePair
    prefix: str
    decoder_start_token_id: int  # the decoder's first input
    forced_bos_token_id: int | None  # its first output, if that is fixed

    def encode(
        self, texts: Sequence[str], side: str, max_length: int | None = None
    ) -> list[np.ndarray]:
        """Return the token ids of `encode_truncated`, without the truncation flags."""
        return self.encode_truncated(texts, side, max_length)[0]

    def encode_truncated(
        self, texts: Sequence[str], side: str, max_length: int | None
    ) -> tuple[list, list[bool]]:
        """Return the ids of `texts`, and whether each was truncated to `max_length` tokens.

        `side` is SOURCE, which adds the prefix, or TARGET.
        """
        texts = [self.prefix + text for text in texts] if side == SOURCE else list(texts)
        return encode_with_special_tokens(self.tokenizer, texts, max_length, side)


def resolve_prompt_config(
    loaded: LoadedModel,
    requested: LanguagePair,
    prefix: str | None,
    texts: Sequence[str],
    for_training: bool,
) -> Seq2SeqPromptConfig:
    """Complete the `requested` direction from the model's metadata, and build its prompt config.

    A `prefix` of None selects the model's default. The source language is detected from `texts` if
    it is unspecified. `for_training` is set for training, which may introduce a new direction.
    """
    tokenizer, settings = copy.deepcopy(loaded.tokenizer), getattr(loaded.model.config, "hfkit", {})
    codes = getattr(tokenizer, "lang_code_to_id", None) or [
        token for token in tokenizer.all_special_tokens if re.fullmatch(r"[a-z]{3}_\w{4}", token)
    ]
    is_finetuned = "direction" in settings
    default = LanguagePair(**settings["direction"]) if is_finetuned else _infer_direction(loaded)
    if default.conflicts_with(requested) and not codes and not (for_training and is_finetuned):
        raise InputError(
            f"{loaded.name} translates {default}, not {requested}. Choose another model."
        )
    summarize = requested.summarize or (default.summarize and not for_training)
    direction = LanguagePair(
        requested.source or default.source, requested.target or default.target, summarize
    )
    if codes:
        direction = replace(direction, source=direction.source or detect_language(texts))
        tokenizer.src_lang = _find_code(loaded.name, codes, direction.source, "--source-lang")
        tokenizer.tgt_lang = _find_code(loaded.name, codes, direction.target, "--target-lang")
    if prefix is None and (direction.codes, summarize) == (default.codes, default.summarize):
        prefix = settings.get("prefix")
    if prefix is None:
        direction, prefix = _resolve_default_prefix(loaded, direction, for_training)
    decoder_token_ids = _get_decoder_token_ids(loaded, tokenizer, bool(codes), for_training)
    return Seq2SeqPromptConfig(tokenizer, direction, prefix, *decoder_token_ids)


def _get_decoder_token_ids(
    loaded: LoadedModel, tokenizer: Any, has_codes: bool, for_training: bool
) -> tuple[int, int | None]:
    """Return decoder_start_token_id and forced_bos_token_id."""
    prefix_ids, suffix_ids = get_special_token_affixes(tokenizer, TARGET)
    start_token_id = loaded.model.generation_config.decoder_start_token_id
    if has_codes and not prefix_ids:  # mBART-25 starts from the code that ends its targets
        start_token_id = suffix_ids[-1]
    elif start_token_id is None:
        start_token_id = getattr(loaded.model.config, "decoder_start_token_id", None)
    if start_token_id is None:
        raise InputError(f"The config of {loaded.name} lacks a decoder_start_token_id.")
    if has_codes or for_training:
        return start_token_id, prefix_ids[0] if prefix_ids else None
    return start_token_id, loaded.model.generation_config.forced_bos_token_id


def _infer_direction(loaded: LoadedModel) -> LanguagePair:
    """Marian's tokenizer names its languages, or a group such as `mul`; BART's config, its task."""

    def get_language_code(attribute: str) -> str | None:
        name = getattr(loaded.tokenizer, attribute, None)
        try:
            code = normalize_language_code(name) if name and name.isalpha() else ""
        except InputError:
            return None
        return code if len(code) == 2 else None

    summarize = {task.partition("_")[0] for task in _get_task_params(loaded)} == {"summarization"}
    return LanguagePair(
        get_language_code("source_lang"), get_language_code("target_lang"), summarize
    )


def _get_task_params(loaded: LoadedModel) -> dict[str, Any]:
    return getattr(loaded.model.config, "task_specific_params", None) or {}


def _find_code(name: str, codes: Collection[str], language: str | None, option: str) -> str:
    """Return the element of `codes` for `language`, such as fi, fi_FI, fin_Latn or >>fin<<."""
    if language is None:
        raise InputError(f"{name} supports multiple languages. Choose one with {option}.")
    iso_code = normalize_language_code(language)
    stems = {iso_code, get_alpha3_code(iso_code), _STANDARD_VARIETIES.get(iso_code)}
    matches = (
        [code for code in codes if code.strip("<>") == language]
        or [code for code in codes if code.strip("<>") in stems]  # prefers ara to ara_Latn
        or [code for code in codes if code.strip("<>").split("_")[0] in stems]
    )
    if "_" in language and matches and language != matches[0] and len(matches[0]) == len(language):
        matches = []  # `language` specifies another script or country
    if len(matches) != 1:
        examples = [code.strip("<>") for code in (matches or list(codes))[:12]]
        examples += ["…"] if not matches and len(codes) > 12 else []
        raise InputError(
            f"{name} has {'several codes' if matches else 'no code'} for "
            f"{get_language_name(iso_code)} ({language}). "
            f"Set {option} to one of the model's codes: {', '.join(examples)}"
        )
    return matches[0]


def _resolve_default_prefix(
    loaded: LoadedModel, direction: LanguagePair, for_training: bool
) -> tuple[LanguagePair, str]:
    """Return the direction and prefix: a multilingual Marian's target code, or T5's task prefix."""
    name, task_params = loaded.name, _get_task_params(loaded)
    if len(codes := getattr(loaded.tokenizer, "supported_language_codes", ())) > 1:
        return direction, _find_code(name, codes, direction.target, "--target-lang") + " "
    if not any("prefix" in params for params in task_params.values()):
        return direction, ""
    if direction.summarize:
        return direction, "summarize: "
    matches = (re.fullmatch(r"translation_(\w+)_to_(\w+)", task) for task in task_params)
    supported_pairs = [LanguagePair(match[1], match[2]) for match in matches if match]
    compatible_pairs = [pair for pair in supported_pairs if not pair.conflicts_with(direction)]
    if not for_training and len(compatible_pairs) != 1:
        raise InputError(
            f"{name} translates only {', '.join(map(str, supported_pairs))}. "
            "Choose one with --target-lang, or pass --summarize or --prefix."
        )
    direction = direction if for_training else compatible_pairs[0]
    return direction, f"translate {direction}: "

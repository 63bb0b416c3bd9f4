"""Tokenization in which a special token that is typed in a text remains ordinary text."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import regex
import transformers


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray  # [tokens]
    spans: np.ndarray | None  # [tokens, 2] in characters; a Python tokenizer gives none


def tokenize(
    tokenizer: Any, texts: Sequence[str], spans: bool = False, side: str = "text"
) -> list[Tokens]:
    """Return the tokens of each text, with character offsets if `spans`, and no special token.

    `side` is `text_target` for a seq2seq target, which can have a separate vocabulary.
    """
    if not (spans and tokenizer.is_fast):
        return [Tokens(ids, None) for ids in to_arrays(_encode_as_text(tokenizer, texts, side))]
    encoded, control_ids = _encode(tokenizer, texts, True, side), _get_control_ids(tokenizer)
    return [
        Tokens(np.array(ids, np.int32), np.array(offsets).reshape(-1, 2))
        if control_ids.isdisjoint(ids)
        else _split_control_tokens(tokenizer, text, control_ids)
        for text, ids, offsets in zip(
            texts, encoded["input_ids"], encoded["offset_mapping"], strict=True
        )
    ]


def encode_batch(
    tokenizer: Any, inputs: Sequence[Any], add_special_tokens: bool, split_special_tokens: bool
) -> list[Any]:
    """Return a fast tokenizer's `Encoding` of each text or pair, untruncated, without offsets.

    Calling the tokenizer takes several times as long, in Python code that runs for each row.
    """
    if type(tokenizer)._encode_plus is not transformers.TokenizersBackend._encode_plus:
        segments = [list(inputs)] if isinstance(inputs[0], str) else map(list, zip(*inputs))  # noqa: B905
        return tokenizer(
            *segments, add_special_tokens=add_special_tokens,
            split_special_tokens=split_special_tokens, verbose=False,
        ).encodings  # fmt: skip
    # This call resets the backend's padding, truncation and language code.
    tokenizer([""], split_special_tokens=split_special_tokens)
    return tokenizer.backend_tokenizer.encode_batch_fast(
        list(inputs), add_special_tokens=add_special_tokens
    )


def to_arrays(rows: Sequence[list[int]]) -> list[np.ndarray]:
    """Return the rows as views of one int32 array."""
    offsets = list(accumulate(map(len, rows), initial=0))
    flat = np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1])
    return [flat[start:stop] for start, stop in pairwise(offsets)]


def escape_special_tokens(tokenizer: Any, texts: Sequence[str]) -> list[str]:
    """Insert a space into each typed special token, so that a tokenizer cannot parse it."""
    names = [name for name in tokenizer.all_special_tokens if name != tokenizer.unk_token]
    starts = [f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in names]
    pattern = re.compile("|".join(starts) or "(?!)")
    return [pattern.sub(lambda start: f"{start[0]} ", text) for text in texts]


def get_special_token_affixes(tokenizer: Any, side: str = "text") -> tuple[list[int], list[int]]:
    """Return the ids of the special tokens that precede and follow a single text."""
    encoded = tokenizer(**{side: "a"}, return_special_tokens_mask=True)
    ids, special = encoded["input_ids"], encoded["special_tokens_mask"]
    return ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]


def build_pair_encoder(
    tokenizer: Any,
) -> Callable[[np.ndarray, np.ndarray], tuple[dict[str, Any], int]]:
    """Return a function from two texts' ids to the model inputs and the second text's offset."""
    sample = tokenizer("a", "b")
    segments = sample.sequence_ids()
    boundaries = [
        index
        for s in (0, 1)
        for index in (segments.index(s), len(segments) - segments[::-1].index(s))
    ]
    prefix, _, separator, _, suffix = np.split(np.array(sample["input_ids"], np.int32), boundaries)
    types = sample.get("token_type_ids")

    def join_pair(first: np.ndarray, second: np.ndarray) -> tuple[dict[str, Any], int]:
        inputs = {"input_ids": np.concatenate([prefix, first, separator, second, suffix])}
        if types:
            counts = np.ones(len(types), int)
            counts[boundaries[0] : boundaries[1]] = counts[boundaries[2] : boundaries[3]] = 0
            counts[[boundaries[0], boundaries[2]]] = len(first), len(second)
            inputs["token_type_ids"] = np.repeat(types, counts)
        return inputs, len(prefix) + len(first) + len(separator)

    return join_pair


def encode_with_special_tokens(
    tokenizer: Any,
    texts: Sequence[str],
    max_length: int | None = None,
    side: str = "text",
    parse_special_tokens: bool = False,
) -> tuple[list[np.ndarray], list[bool]]:
    """Return each text's ids with the special tokens around them, and whether it was truncated.

    `parse_special_tokens` reads a typed `[SEP]` as that token, as calling the tokenizer does.
    """
    prefix, suffix = get_special_token_affixes(tokenizer, side)
    capacity = sys.maxsize if max_length is None else max_length - len(prefix) - len(suffix)
    if parse_special_tokens:
        rows = _encode_ids(tokenizer, texts, side, tokenizer.split_special_tokens)
    else:
        rows = _encode_as_text(tokenizer, texts, side)
    kept = slice(-capacity, None) if tokenizer.truncation_side == "left" else slice(capacity)
    sequences = to_arrays([prefix + ids[kept] + suffix for ids in rows])
    return sequences, [len(ids) > capacity for ids in rows]


def format_tokens(tokenizer: Any, ids: Sequence[int], strip: bool = True) -> list[str]:
    """Return a label for each token: its text, or its bytes if it is a partial character."""
    names = tokenizer.convert_ids_to_tokens(list(ids))
    texts = [tokenizer.decode([token]).strip(None if strip else "") for token in ids]

    def format_token(text: str, name: str) -> str:
        # A decoder may capitalize the first letter.
        if text and text.lower() == name.lstrip("▁"):
            text = text.lower()
        if "\ufffd" in text:
            return _format_as_bytes(name)
        return regex.sub(r"^(##)?(?=\p{M})", r"\1◌", text or name)  # base for a combining mark

    return list(map(format_token, texts, names))


def _format_as_bytes(name: str) -> str:
    """Decode a byte-level token, whose name represents bytes by letters such as Ø."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    values = {letter: byte for byte, letter in bytes_to_unicode().items()}
    if name.startswith("<0x") or not values.keys() >= set(name):
        return name
    return bytes(map(values.__getitem__, name)).decode(errors="backslashreplace")


def _get_control_ids(tokenizer: Any) -> set[int]:
    return set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}


def _encode_ids(
    tokenizer: Any, texts: Sequence[str], side: str, split_special_tokens: bool
) -> list[list[int]]:
    if not texts:
        return []
    if tokenizer.is_fast and side == "text":
        encodings = encode_batch(tokenizer, texts, False, split_special_tokens)
        return [encoding.ids for encoding in encodings]
    return _encode(tokenizer, texts, False, side, split_special_tokens)["input_ids"]


def _encode_as_text(tokenizer: Any, texts: Sequence[str], side: str) -> list[list[int]]:
    rows = _encode_ids(tokenizer, texts, side, split_special_tokens=True)
    control_ids = _get_control_ids(tokenizer) if tokenizer.is_fast else set()
    return [
        ids
        if control_ids.isdisjoint(ids)
        else _split_control_tokens(tokenizer, text, control_ids).ids.tolist()
        for text, ids in zip(texts, rows, strict=True)
    ]


def _encode(
    tokenizer: Any,
    texts: Sequence[str],
    spans: bool,
    side: str = "text",
    split_special_tokens: bool = True,
) -> Any:
    return tokenizer(
        **{side: list(texts)}, add_special_tokens=False, verbose=False,
        split_special_tokens=split_special_tokens,
        return_attention_mask=False, return_token_type_ids=False, return_offsets_mapping=spans,
    )  # fmt: skip


def _split_control_tokens(tokenizer: Any, text: str, control_ids: set[int]) -> Tokens:
    """Replace control tokens by their characters: SentencePiece has `<s>` as an ordinary piece."""
    encoded = _encode(tokenizer, [text], True)
    ids, spans = [], []
    for token, span in zip(encoded["input_ids"][0], encoded["offset_mapping"][0], strict=True):
        pieces = [token]
        if token in control_ids:
            pieces = tokenizer.convert_tokens_to_ids(list(tokenizer.convert_ids_to_tokens(token)))
        ids += pieces
        spans += [span] * len(pieces)
    return Tokens(np.array(ids, dtype=np.int32), np.array(spans))

"""Splitting documents into overlapping passages that fit a model's token limit."""

import re
from typing import Any

from hfkit.engine.tokenization import tokenize
from hfkit.inference.windows import build_overlapping_ranges

_TOKENIZED_CHARACTERS = 1_000_000  # in one call, which bounds the tokenizer's memory
_WORD_START = re.compile(r"(?<=\s)\S")

Span = tuple[int, int]  # character offsets


def split_passages(tokenizer: Any, texts: list[str], capacity: int) -> list[list[Span]]:
    """Return the spans that cover each text, of at most `capacity` tokens and a quarter shared."""
    from hfkit.engine.batching import iter_groups

    spans = [[(0, len(text))] for text in texts]
    # No tokenizer has more than a token for each byte, and one for the start of the text.
    long_indices = [index for index, text in enumerate(texts) if len(text.encode()) >= capacity]
    for indices in iter_groups(long_indices, lambda i: len(texts[i]), _TOKENIZED_CHARACTERS):
        encodings = tokenize(tokenizer, [texts[index] for index in indices], spans=True)
        for index, tokens in zip(indices, encodings, strict=True):
            if len(tokens.ids) > capacity and tokens.spans is not None:
                spans[index] = _split_text(texts[index], tokens.spans.tolist(), capacity)
    return spans


def _split_text(text: str, token_spans: list[list[int]], capacity: int) -> list[Span]:
    """A passage starts at a word if one starts in the overlap, so that it keeps its tokens."""
    spans: list[Span] = []
    for window in build_overlapping_ranges(len(token_spans), capacity, capacity // 4):
        start = token_spans[window.start][0] if spans else 0
        if spans and (word := _WORD_START.search(text, start, spans[-1][1])):
            start = word.start()
        spans.append((start, token_spans[window.stop - 1][1]))
    return spans

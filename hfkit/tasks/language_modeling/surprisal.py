"""Aggregation of a text's per-token surprisal over printable segments and over words."""

import math
import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from hfkit.inference.likelihood import ScoredText

_EOS_TEXT = "⟨end⟩"


@dataclass(frozen=True)
class Segment:
    """Consecutive tokens, and the character offsets of their text."""

    start: int
    stop: int
    token_range: range


def split_into_segments(scored: ScoredText) -> list[Segment]:
    """Partition the text into one segment per token, merging tokens that share a character."""
    assert scored.spans is not None
    segments: list[Segment] = []
    offset = 0
    for index, (start, stop) in enumerate(scored.spans.tolist()):
        if segments and (start < offset or (stop <= offset and start < len(scored.text))):
            previous = segments.pop()
            token_range = range(previous.token_range.start, index + 1)
            segments.append(Segment(previous.start, max(offset, stop), token_range))
        else:
            segments.append(Segment(offset, stop, range(index, index + 1)))
        offset = segments[-1].stop
    return segments


def split_into_words(scored: ScoredText) -> list[Segment]:
    """Partition the text into one segment per word. Whitespace belongs to the next word."""
    word_ends = [match.end() for match in re.finditer(r"\S+", scored.text)]

    def get_word_index(segment: Segment) -> int:
        if segment.start == len(scored.text):  # the EOS token
            return len(word_ends)
        return min(bisect_right(word_ends, segment.start), len(word_ends) - 1)

    groups = [list(group) for _, group in groupby(split_into_segments(scored), get_word_index)]
    return [
        Segment(first.start, last.stop, range(first.token_range.start, last.token_range.stop))
        for first, last in ((group[0], group[-1]) for group in groups)
    ]


def get_segment_text(scored: ScoredText, segment: Segment) -> str:
    """Return the segment's characters, or a placeholder for the EOS token."""
    return scored.text[segment.start : segment.stop] or _EOS_TEXT


def sum_nats(scored: ScoredText, segment: Segment) -> float | None:
    """Return the segment's surprisal in nats, or None if none of its tokens was scored."""
    nll = scored.nll[segment.token_range.start : segment.token_range.stop]
    return None if np.isnan(nll).all() else float(np.nansum(nll))


def sum_bits(scored: ScoredText, segment: Segment) -> float | None:
    """Return the segment's surprisal in bits, or None if none of its tokens was scored."""
    nats = sum_nats(scored, segment)
    return None if nats is None else nats / math.log(2)


def decode_top_predictions(
    scored: ScoredText, word: Segment, tokenizer: Any, max_count: int = 3
) -> list[str]:
    """Return the start of `word`, completed by each top prediction at its most surprising token."""
    start, stop = word.token_range.start, word.token_range.stop
    position = start + int(np.nanargmax(scored.nll[start:stop]))
    # Whether decoding emits a leading space depends on the preceding tokens.
    context_ids = scored.ids[max(0, start - 4) : start].tolist()
    prefix_ids = [*context_ids, *scored.ids[start:position].tolist()]
    context_length = len(tokenizer.decode(context_ids))
    predictions = []
    for token_id in scored.top_k_ids[position].tolist():
        text = tokenizer.decode([*prefix_ids, token_id])[context_length:].replace("\n", " ↵")
        if token_id == tokenizer.eos_token_id:
            predictions.append(_EOS_TEXT)
        elif text.strip() and "\ufffd" not in text:  # a partial UTF-8 character is not printable
            continues_previous_word = context_ids and text[0].isalnum()
            predictions.append(f"…{text.strip()}" if continues_previous_word else text.strip())
    return list(dict.fromkeys(predictions))[:max_count]


def count_scored_units(scored: ScoredText) -> dict[str, Any]:
    """Return the text's total NLL, and the scored token, word, character and byte counts."""
    nll = scored.nll[~np.isnan(scored.nll)]
    text, word_count = scored.text, len(scored.text.split())
    if not len(nll):
        text, word_count = "", 0
    elif len(nll) < len(scored.nll) and scored.spans is not None:
        text = "".join(
            scored.text[segment.start : segment.stop]
            for segment in split_into_segments(scored)
            if sum_nats(scored, segment) is not None
        )
        word_count -= sum(sum_nats(scored, word) is None for word in split_into_words(scored))
    return {
        "tokens": len(nll),
        "words": word_count,
        "chars": len(text),
        "bytes": len(text.encode()),
        "nll": float(nll.sum()),
    }

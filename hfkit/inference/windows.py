"""Splitting a text's tokens into windows that fit a model's context length."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hfkit.progress import pluralize

PROTOCOLS = ("hfkit", "lm-eval", "hf-guide")


@dataclass(frozen=True)
class Window:
    """Input `ids`, whose output at output_positions[i] predicts text token target_positions[i]."""

    ids: np.ndarray
    output_positions: np.ndarray
    target_positions: np.ndarray


@dataclass(frozen=True)
class CausalWindows:
    """A callable that yields the sliding windows in which a causal model scores a text."""

    context: int  # the maximum input length, including the BOS token
    stride: int  # the number of tokens that each window after the first scores
    start: int | None  # the BOS token id
    protocol: str = "hfkit"

    @property
    def scores_every_token(self) -> bool:
        """False if the first token is not scored: without a BOS token, as under hf-guide."""
        return self.start is not None

    def __call__(self, tokens: np.ndarray) -> Iterator[Window]:
        if self.protocol == "hf-guide":
            return self._iter_hf_guide_windows(tokens)
        return self._iter_sliding_windows(tokens)

    def _iter_sliding_windows(self, tokens: np.ndarray) -> Iterator[Window]:
        # Without a BOS token, no position predicts token 0.
        target_start = int(self.start is None)
        end = min(len(tokens), target_start + self.context)
        while target_start < end:
            # lm-eval puts the BOS token in a text's first window only.
            has_bos = self.start is not None and (self.protocol == "hfkit" or target_start == 0)
            prefix = np.array([self.start] if has_bos else [], tokens.dtype)
            # The window's last token is a target but not an input.
            ids = tokens[max(0, end - 1 - self.context + len(prefix)) : end - 1]
            yield _build_causal_window(np.concatenate([prefix, ids]), target_start, end)
            target_start, end = end, min(len(tokens), end + self.stride)

    def _iter_hf_guide_windows(self, tokens: np.ndarray) -> Iterator[Window]:
        previous_end = 0
        for start in range(0, len(tokens), self.stride):
            end = min(len(tokens), start + self.context)
            if (target_start := max(previous_end, start + 1)) < end:
                yield _build_causal_window(tokens[start : end - 1], target_start, end)
            previous_end = end


@dataclass(frozen=True)
class MaskedWindows:
    """A callable that yields one window per token, centered on that token, which is masked."""

    context: int
    mask_token_id: int
    prefix_ids: list[int]  # the tokenizer's special tokens
    suffix_ids: list[int]
    scores_every_token = True

    def __call__(self, tokens: np.ndarray) -> Iterator[Window]:
        capacity = self.context - len(self.prefix_ids) - len(self.suffix_ids)
        for position in range(len(tokens)):
            start = max(0, min(position - capacity // 2, len(tokens) - capacity))
            content = tokens[start : start + capacity]
            ids = np.array([*self.prefix_ids, *content, *self.suffix_ids], tokens.dtype)
            mask_position = len(self.prefix_ids) + position - start
            ids[mask_position] = self.mask_token_id
            yield Window(ids, np.array([mask_position]), np.array([position]))


def build_overlapping_ranges(length: int, max_length: int, overlap: int) -> list[range]:
    """Return ranges of at most `max_length` indices that cover `range(length)`.

    Consecutive ranges share `overlap` indices, capped at half of `max_length`.
    """
    step = max_length - min(overlap, max_length // 2)
    starts = range(0, max(length - max_length, 0) + step, step)
    return [range(start, min(start + max_length, length)) for start in starts if length]


def describe_truncation(model_name: str, truncated_count: int, max_length: int | None) -> list[str]:
    """Return a note on the texts that were truncated to `max_length` tokens, if there are any."""
    if not truncated_count:
        return []
    texts = pluralize(truncated_count, "text")
    return [f"{model_name} truncated {texts} at its limit of {max_length} tokens."]


def split_encoding(
    sequence_ids: list[int | None], max_length: int, overlap: int, from_end: bool = False
) -> list[np.ndarray]:
    """Return the token indices of windows that cover a text or a pair, with its special tokens.

    A text of at most half a window is included in full in every window. If both texts are longer,
    their windows advance together, so the count is linear in the length. `from_end` aligns the
    windows with the end of each text.
    """
    segments = np.array([-1 if segment is None else segment for segment in sequence_ids])
    special, *texts = (np.flatnonzero(segments == segment) for segment in (-1, 0, 1))
    shorter, longer = sorted(texts, key=len)
    capacity = max_length - len(special)
    shorter_capacity = min(len(shorter), capacity // 2)

    def split_text(indices: np.ndarray, length: int) -> list[np.ndarray]:
        ordered = indices[::-1] if from_end else indices
        ranges = build_overlapping_ranges(len(indices), length, overlap) if length else []
        return [ordered[span.start : span.stop] for span in ranges] or [indices[:0]]

    text_windows = (
        split_text(shorter, shorter_capacity),
        split_text(longer, capacity - shorter_capacity),
    )
    window_count = max(map(len, text_windows))
    selections = (
        [windows[index * len(windows) // window_count] for windows in text_windows]
        for index in range(window_count)
    )
    return [np.sort(np.concatenate([special, *selection])) for selection in selections]


def _build_causal_window(ids: np.ndarray, target_start: int, target_end: int) -> Window:
    """Return the window whose last outputs predict the tokens from target_start to target_end."""
    targets = np.arange(target_start, target_end)
    return Window(ids, np.arange(len(ids) - len(targets), len(ids)), targets)

"""Bit-parallel longest common subsequences (LCS), with ties resolved as in rouge-score."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

_REVERSED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_BLOCK_TOKENS = 16_384  # reference tokens per bit vector; it bounds the memory of the masks

Sentences = Sequence[Sequence[int]]


def find_lcs(reference: Sequence[int], hypothesis: Sequence[int]) -> list[tuple[int, int]]:
    """Return an LCS of two token sequences as (reference index, hypothesis index), last first."""
    block = _ReferenceBlock([reference])
    return [
        (block.bit_count - match_bits.bit_length() - 1, hypothesis_index)
        for hypothesis_index, match_bits in block.iter_matches(hypothesis)
    ]


def find_union_lcs_tokens(reference: Sentences, hypothesis: Sentences) -> Iterator[int]:
    """Yield each `reference` sentence's tokens that are in an LCS with any of `hypothesis`."""
    distinct_sentences = set(map(tuple, hypothesis))
    start = token_count = 0
    for stop, sentence in enumerate(reference, 1):
        token_count += len(sentence) + 1
        if token_count >= _BLOCK_TOKENS or stop == len(reference):
            block, union_bits = _ReferenceBlock(reference[start:stop]), 0
            for hypothesis_sentence in distinct_sentences:
                for _, match_bits in block.iter_matches(hypothesis_sentence):
                    union_bits |= match_bits
            bits = f"{union_bits:0{block.bit_count}b}"
            yield from (token for token, bit in zip(block.tokens, bits, strict=False) if bit == "1")
            start, token_count = stop, 0


class _ReferenceBlock:
    """Reference sentences as one bit vector, so that one integer operation advances all of them.

    Each sentence follows a separator bit, which absorbs carries. The dynamic program carries
    towards later tokens and the backtrace towards earlier ones, so the latter uses reversed bits.
    """

    def __init__(self, sentences: Sentences) -> None:
        self.tokens = [token for sentence in sentences for token in (-1, *sentence)]
        self.byte_count = len(self.tokens) // 8 + 1
        self.bit_count = 8 * self.byte_count
        self.masks: dict[int, int] = defaultdict(int)
        self.reversed_masks: dict[int, int] = defaultdict(int)
        for index, token in enumerate(self.tokens):
            self.masks[token] |= 1 << index
            self.reversed_masks[token] |= 1 << self.bit_count - 1 - index
        self.token_bits = ((1 << len(self.tokens)) - 1) ^ self.masks[-1]
        # The last bit of each sentence, reversed.
        self.end_bits = self._reverse_bits((self.masks[-1] | 1 << len(self.tokens)) >> 1)

    def iter_matches(self, hypothesis: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Yield each LCS index of `hypothesis`, last first, and its matches as reversed bits."""
        # Bit i of skip_masks[j] is set if token i does not extend the LCS with hypothesis[:j + 1].
        skip_masks, skip_mask = [], self.token_bits
        for token in hypothesis:
            if carry_bits := skip_mask & self.masks.get(token, 0):
                skip_mask = ((skip_mask + carry_bits) | (skip_mask ^ carry_bits)) & self.token_bits
            skip_masks.append(skip_mask)
        # Each sentence has one cursor bit. It moves back to the nearest token that matches or that
        # extends the LCS, and then past that token if it matches.
        cursor_bits, skip_mask, reversed_skip_mask = self.end_bits, -1, 0
        for index in reversed(range(len(hypothesis))):
            if skip_masks[index] is not skip_mask:
                skip_mask = skip_masks[index]
                reversed_skip_mask = self._reverse_bits(skip_mask)
            token_mask = self.reversed_masks.get(hypothesis[index], 0)
            passed_bits = reversed_skip_mask ^ (reversed_skip_mask & token_mask)
            cursor_bits += passed_bits
            cursor_bits ^= cursor_bits & passed_bits
            if match_bits := cursor_bits & token_mask:
                cursor_bits += match_bits
                yield index, match_bits

    def _reverse_bits(self, bits: int) -> int:
        return int.from_bytes(bits.to_bytes(self.byte_count, "little").translate(_REVERSED_BYTES))

"""sacrebleu's shift search, with RapidFuzz's faster edit distance where the two are equal.

Worker processes import this module, so it has few imports.
"""

from collections import Counter
from typing import Any

from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import lib_ter


def count_edits(hypothesis: list[str], reference: list[str]) -> int:
    """Return TER's count of shifts, insertions, deletions and substitutions."""
    # If the reference fills the beam, sacrebleu's distance can exceed the exact edit distance.
    if not 0 < len(reference) < lib_ter._BEAM_WIDTH:
        return lib_ter.translation_edit_rate(hypothesis, reference)[0]
    # A shift cannot add a missing word, so the search stops at this lower bound.
    min_distance = (
        max(len(hypothesis), len(reference)) - (Counter(hypothesis) & Counter(reference)).total()
    )
    align_words = lib_ter.BeamEditDistance(reference)

    def compute_distance(words: list[str]) -> tuple[int, Any]:
        """Return the edit distance, and the alignment only for the current hypothesis."""
        return (
            align_words(words)
            if words is hypothesis
            else (Levenshtein.distance(words, reference), None)
        )

    shift_count = candidate_count = 0
    while (distance := Levenshtein.distance(hypothesis, reference)) > min_distance:
        gain, shifted, candidate_count = lib_ter._shift(
            hypothesis, reference, compute_distance, candidate_count
        )
        if gain <= 0 or candidate_count >= lib_ter._MAX_SHIFT_CANDIDATES:
            break
        hypothesis, shift_count = shifted, shift_count + 1
    return shift_count + distance

"""Validating the texts of each view. Does not import torch."""

import re
import unicodedata
from collections.abc import Sequence

from hfkit.data.language import detect_script
from hfkit.data.texts import to_strings
from hfkit.errors import InputError, check_choice

MASK = re.compile(r"(?i)\[mask\]|<mask>")
_VIEWS = {  # the minimum and maximum number of texts, and their description
    "attention": (1, 2, "a text and, for a translation model, optionally its translation"),
    "senses": (3, 9, "a word and two to eight sentences that contain it"),
    "mask": (1, 20, "up to 20 sentences that contain [MASK]"),
    "tokens": (1, 1000, "up to 1,000 texts"),
}


def normalize_view_texts(view: str, texts: str | Sequence[str]) -> list[str]:
    """Return `texts` in Unicode NFC. Raise InputError if they are not valid for `view`."""
    check_choice("The view", view, _VIEWS)
    texts = [unicodedata.normalize("NFC", text) for text in to_strings(texts, "text")]
    min_count, max_count, expected = _VIEWS[view]
    if not min_count <= len(texts) <= max_count or not all(map(str.strip, texts)):
        raise InputError(f"hfkit inspect {view} takes {expected}. Put quotes around each.")
    if view == "mask" and (unmasked := [text for text in texts if not MASK.search(text)]):
        raise InputError(f"There is no [MASK] in {unmasked[0]!r}. Replace a word with [MASK].")
    return texts


def find_word_spans(word: str, sentences: list[str]) -> tuple[list[tuple[int, int]], list[str]]:
    """Return the character span of `word` in each sentence, and a note for each inflected form."""
    matches = [_match_word(word, sentence) for sentence in sentences]
    forms = sorted({match[0] for match in matches if match[0].lower() != word.lower()})
    return [match.span() for match in matches], [f"Took {form!r} for {word!r}." for form in forms]


def _match_word(word: str, sentence: str) -> re.Match[str]:
    """Match `word` exactly, or else a word that starts with it, such as an inflected form."""
    escaped = re.escape(word.strip())
    patterns = [rf"(?<!\w){escaped}(?!\w)", rf"(?<!\w)(?:ال|وال|بال)?{escaped}\w*"]
    for pattern in patterns if detect_script([sentence]) == "spaced" else [escaped]:
        if match := re.search(pattern, sentence, re.IGNORECASE):
            return match
    raise InputError(f"The word {word!r} is not in {sentence!r}. Pass a stem that all contain.")

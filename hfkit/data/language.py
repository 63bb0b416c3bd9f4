"""Language codes, language and script detection, and word and sentence segmentation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import regex

from hfkit.data.language_detection import count_row_languages, is_non_english
from hfkit.errors import InputError

# The languages that a column name can refer to. pycountry has thousands, whose codes and names
# collide with ordinary column names, and it would have to be loaded for every table.
LANGUAGE_NAMES = {
    "ar": "Arabic", "ca": "Catalan", "cs": "Czech", "da": "Danish", "de": "German",
    "el": "Greek", "en": "English", "es": "Spanish", "et": "Estonian", "fa": "Persian",
    "fi": "Finnish", "fr": "French", "hi": "Hindi", "hu": "Hungarian", "id": "Indonesian",
    "it": "Italian", "ja": "Japanese", "ko": "Korean", "lt": "Lithuanian", "lv": "Latvian",
    "nl": "Dutch", "no": "Norwegian", "pl": "Polish", "pt": "Portuguese", "ro": "Romanian",
    "ru": "Russian", "sr": "Serbian", "sv": "Swedish", "ta": "Tamil", "th": "Thai",
    "tr": "Turkish", "uk": "Ukrainian", "vi": "Vietnamese", "zh": "Chinese",
}  # fmt: skip
_CODE_BY_NAME = {name.lower(): code for code, name in LANGUAGE_NAMES.items()} | {
    name: code
    for code, names in {
        "en": "eng englanti engelska الإنجليزية",
        "fi": "fin suomi finska الفنلندية",
        "sv": "swe ruotsi svenska السويدية",
        "ar": "ara arb arabia arabiska العربية",
    }.items()
    for name in names.split()
}

# The fraction of rows or queries in other languages from which an English model is unsuitable.
_MIN_NON_ENGLISH_FRACTION = 0.2

UNSPACED_LANGUAGES = ("zh", "ja", "th")
_KANA = r"\p{Hiragana}\p{Katakana}"
_SOUTHEAST_ASIAN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED = rf"\p{{Han}}{_KANA}{_SOUTHEAST_ASIAN}"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
_WORD = regex.compile(rf"(?V1){_LETTER}(?:{_LETTER}|\p{{M}})*|[\p{{L}}\p{{N}}]\p{{M}}*")
# Text in only Latin, Cyrillic and unvowelled Arabic can use the faster `re` pattern.
_COMPLEX_SCRIPT = re.compile("[^\x00-\u02ff\u0400-\u0481\u060c\u061b-\u064a\u2002-\u206f€]")
_PLAIN_WORD = re.compile(r"[^\W_]+")
# Arabic short vowels, shadda and tatweel, which are optional in writing.
VOWEL_MARKS = re.compile("[\u0640\u064b-\u0652\u0670]")
_ASCII_WORD_TABLE = bytes(ord(chr(c).lower()) if chr(c).isalnum() else 32 for c in range(256))
_SENTENCE_END = regex.compile(r"""[.!?…؟।]+(?: ?["'”’»)](?=\s))*\s+(?=\S)|[。！？]+[”」』]?""")
_ABBREVIATION = regex.compile(
    r"(?i)(?:^|[\s(.])(?:\p{Latin}|mr|mrs|ms|dr|prof|st|vs|esim|mm|ns|ex|bl|ca)\.$"
)


def find_language_code(name: str) -> str | None:
    """Return the code for the code or name of a language in `LANGUAGE_NAMES`, or None."""
    key = name.strip().lower()
    return key if key in LANGUAGE_NAMES else _CODE_BY_NAME.get(key)


def normalize_language_code(name: str) -> str:
    """Convert `fi-FI`, `fin_Latn` or `Finnish` to `fi`: ISO 639-1 if it exists, else ISO 639-3."""
    stem = regex.split("[-_]", name.strip())[0]
    if code := find_language_code(stem):
        return code
    if not (language := _lookup_iso_language(stem)):
        raise InputError(f"Unknown language {name!r}. Give an ISO 639 code, such as fi or sv.")
    return getattr(language, "alpha_2", language.alpha_3)


def get_language_name(code: str) -> str:
    """Return the English name of a language, or `code` if it is unknown."""
    return LANGUAGE_NAMES.get(code) or getattr(_lookup_iso_language(code), "name", code)


def get_alpha3_code(code: str) -> str:
    """Return the ISO 639-3 code of a language, or `code` if it is unknown."""
    return getattr(_lookup_iso_language(code), "alpha_3", code)


def resolve_language(
    language: str | None,
    texts: Sequence[str],
    queries: Sequence[str] = (),
    *,
    for_model: bool = False,
) -> tuple[str, list[str]]:
    """Return the code of `language`, or else the detected code with a note on the detection.

    That is the most frequent language of `texts`, or of `queries` if the texts are English. With
    `for_model`, it is English only if nearly all texts are: a multilingual model supports English,
    but an English model supports no other language.
    """
    if language:
        return normalize_language_code(language), []
    counts = count_row_languages(texts)
    other_counts = Counter({code: count for code, count in counts.items() if code != "en"})
    is_mixed = other_counts.total() >= _MIN_NON_ENGLISH_FRACTION * counts.total()
    code = _get_most_frequent(other_counts if is_mixed and for_model else counts)
    subject = "text"
    if counts[code] < counts.total():
        subject = f"text in {counts[code] / counts.total():.0%} of the rows"
    other_queries = find_non_english(queries) if code == "en" else []
    if other_queries and len(other_queries) >= _MIN_NON_ENGLISH_FRACTION * len(queries):
        code, subject = detect_language(other_queries), "in the query"
    return code, [f"Detected {get_language_name(code)} {subject}; --language overrides."]


def detect_language(texts: Sequence[str]) -> str:
    """Return the language of most rows, or English if no row has a letter."""
    return _get_most_frequent(count_row_languages(texts))


def find_non_english(texts: Sequence[str]) -> list[str]:
    """Return the texts that, each by itself, are clearly not English."""
    return [text for text in texts if is_non_english(text, LANGUAGE_NAMES)]


def _get_most_frequent(counts: Counter[str]) -> str:
    return max(counts, key=counts.__getitem__, default="en")


def detect_script(texts: Sequence[str]) -> str:
    """Return "spaced", or the dominant script without word spaces: "han", "kana" or "other"."""
    if not _COMPLEX_SCRIPT.search(sample := _sample_text(texts)):
        return "spaced"
    han, kana, other, letters = (
        len(regex.findall(f"[{script}]", sample))
        for script in (r"\p{Han}", _KANA, _SOUTHEAST_ASIAN, r"\p{L}")
    )
    if han + kana + other <= 0.2 * letters:
        return "spaced"
    return "other" if other > han + kana else "kana" if kana > 0.1 * han else "han"


def has_vowel_marks(texts: Sequence[str]) -> bool:
    """Return whether `texts` are vowelled Arabic: about 40% diacritics, against 1–2% normally."""
    sample = _sample_text(texts)
    return not sample.isascii() and len(VOWEL_MARKS.findall(sample)) > 0.05 * len(sample)


def normalize_word(text: str) -> str:
    """Lowercase, apply NFC and remove Arabic vowel marks."""
    if text.isascii():
        return text.lower()
    return VOWEL_MARKS.sub("", unicodedata.normalize("NFC", text).lower())


def split_words(text: str) -> list[str]:
    """Return normalized runs of letters and digits; in an unspaced script, single characters.

    The three branches are equivalent on their inputs. The faster two matter to ROUGE.
    """
    if text.isascii():
        return text.encode().translate(_ASCII_WORD_TABLE).decode().split()
    key = normalize_word(text)
    return (_WORD if _COMPLEX_SCRIPT.search(key) else _PLAIN_WORD).findall(key)


def split_sentences(text: str) -> list[str]:
    """Split after closing punctuation, but not after an initial or before a lower-case word."""
    sentences, start, is_cased = [], 0, not text.islower()
    for match in _SENTENCE_END.finditer(text):
        before = text[max(0, match.start() - 5) : match.start() + 1]
        continues = (
            is_cased and text[match.end() : match.end() + 1].islower() and before[-2:-1] != " "
        )
        if not continues and not _ABBREVIATION.search(before):
            sentences.append(text[start : match.end()].strip())
            start = match.end()
    return list(filter(None, [*sentences, text[start:].strip()]))


def _lookup_iso_language(name: str) -> Any:
    import pycountry

    field = {2: "alpha_2", 3: "alpha_3"}.get(len(name), "name")
    return pycountry.languages.get(**{field: name})


def _sample_text(texts: Sequence[str]) -> str:
    return " ".join(text[:300] for text in texts[:: 1 + len(texts) // 200])

"""Reversible escaping of CSV and TSV cells that a spreadsheet would evaluate as formulas."""

import re

# A signed number is not a formula, and neither is a dash before plain words, as in dialogue.
# Leading apostrophes are part of the match, so that a text that looks escaped is escaped again.
_FORMULA = re.compile(
    r"'*+\s*+(?![-+]\d++([.,]\d*+)?([eE][-+]?\d++)?\s*+\Z)([=@]|[-+](\d|.*[(|=]))", re.DOTALL
)
# A text in single quotes, such as '@shop thanks', is neither evaluated nor escaped.
_QUOTATION = re.compile(r"'[^'].*'(?!\w)", re.DOTALL)


def is_unescaped_formula(text: str) -> bool:
    """Return whether a spreadsheet would evaluate `text`."""
    return not text.startswith("'") and bool(_FORMULA.match(text))


def escape_formula(text: str) -> str:
    """Return `text` with the prefix `'` if a spreadsheet would evaluate it.

    The prefix is `''` where one apostrophe would make the text a quotation.
    """
    if not _FORMULA.match(text) or _QUOTATION.match(text):
        return text
    return f"''{text}" if _QUOTATION.match(f"'{text}") else f"'{text}"


def unescape_formula(text: str) -> str:
    """Return `text` without the prefix that `escape_formula` adds. Keep any other apostrophe."""
    if not text.startswith("'") or not _FORMULA.match(text) or _QUOTATION.match(text):
        return text
    return text[2:] if _QUOTATION.match(text[1:]) else text[1:]

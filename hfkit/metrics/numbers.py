"""Extracting the final number of a text, by value and in the text's locale."""

import re
import unicodedata
from fractions import Fraction

import regex

# Where a comma is the decimal separator. In the first group, a point separates thousands.
_POINT_GROUPING_LANGUAGES = frozenset("ca da de el es hr id is it nl pt ro sl sr tr vi".split())
_DECIMAL_COMMA_LANGUAGES = _POINT_GROUPING_LANGUAGES | frozenset(
    "af be bg cs et fi fr hu kk lt lv nb nn no pl ru sk sq sv uk".split()
)
_MAX_DIGITS = 300  # a longer run, as from a repetition loop, is no answer

_LATEX_SEPARATORS = {"{,}": ",", ",\\!": ",", "\\,": " ", "\\$": "$"}
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{([-−]?[\d.,]+)\}\{([\d.,]+)\}")
_SPACED_DIGITS = r"\d{1,3}(?:[ \xa0\u202f\u2009'’]\d{3}(?!\d))+"
_UNSIGNED = rf"(?:{_SPACED_DIGITS}|\d+|(?<![\w.])(?=\.\d))(?:[.,٫٬،]\d+)*"
# After an operand, a dash is a subtraction, a range or a hyphen.
_NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)%-])[-−–][$€£]?)?(?P<value>{_UNSIGNED})"
    rf"(?:(?P<exponent>[eE][-+]?\d\d?\b)|/(?P<divisor>{_UNSIGNED}))?"
)
# An exponent, a subscript, or a digit of a unit or a name, as in m^2, km2 and CO2.
_NON_VALUE = re.compile(r"[\^_](?:\{-?\d+\}|-?\d+)|(?<=[A-Za-z])(?<!\d[eEx])(?<!Rs)\d+\b(?![.,]\d)")
_EXPRESSION = re.compile(r"\\sqrt|\\pi\b|[√π]|\d\^\{?-?\d")  # whose first number is not its value
_BOXED = regex.compile(r"\\(?:boxed|fbox)\s*(\{(?:[^{}]++|(?1))*+\})")
_FINAL_LINE = re.compile(r"(?m)^[ \t]*#### *(\W{0,2}\d[^\n]*)\s*\Z")  # GSM8K's, not a heading
_SENTENCE_END = re.compile(r"\n|\. ")
_ANSWER_PHRASE = re.compile(
    r"(?im)^A:|\b(?:answer|vastaus|svar|svaret|الإجابة|الجواب)(?: النهائية?)?\** ?:"
    r"|\b(?:answer is|vastaus on|svaret är|(?:الإجابة|الجواب)(?: النهائية?)? (?:هي|هو))\b"
)


def find_marked_answer(text: str) -> str | None:
    r"""Return the content of the last `\boxed{}`, or else of a final `#### 18` line."""
    matches = [group[1:-1] for group in _BOXED.findall(text)] or _FINAL_LINE.findall(text)
    return matches[-1] if matches else None


def extract_number(text: str, language: str = "en") -> Fraction | None:
    """Return the number that `text` gives as its answer, or None if it has none.

    That is the first number in `find_marked_answer` or, failing that, in the sentence of the last
    phrase such as "The answer is", in both cases after any equals sign. Otherwise it is the last
    number. `language` decides only where a separator is ambiguous, as in 1,200. A marked
    answer with a root, a power or pi is not evaluated, and gives None.
    """
    if _EXPRESSION.search((find_marked_answer(text) or "").rpartition("=")[2]):
        return None
    for latex, separator in _LATEX_SEPARATORS.items():
        text = text.replace(latex, separator)
    text = _LATEX_FRACTION.sub(r"\1/\2", text)
    text = _NON_VALUE.sub("", text)
    *earlier_parts, last_part = _ANSWER_PHRASE.split(text)
    sentence, *rest = _SENTENCE_END.split(last_part.lstrip("*: \n"), 1)
    # "Answer:" can also introduce a whole solution, whose result is at the end.
    is_solution = any(map(str.isdecimal, "".join(rest))) and not _NUMBER.match(sentence.lstrip("$"))
    stated_answer = sentence if earlier_parts and not is_solution else None
    for answer in filter(None, (find_marked_answer(text), stated_answer)):
        if numbers := _list_numbers(answer.rpartition("=")[2], language):
            return numbers[0]
    return next(reversed(_list_numbers(text, language)), None)


def is_number(text: str) -> bool:
    """Return whether `text` is one number, with at most a currency or percent sign."""
    return _NUMBER.fullmatch(text.strip("$€£% ")) is not None


def _list_numbers(text: str, language: str) -> list[Fraction]:
    numbers = []
    for match in _NUMBER.finditer(text):
        if len(match[0]) > _MAX_DIGITS:
            continue
        values = _parse_values(match["value"], language)
        if match["exponent"]:
            values[-1] *= Fraction(10) ** int(match["exponent"][1:])
        if match["divisor"] and (divisor := _parse_values(match["divisor"], language)[0]):
            values[-1] /= divisor
        values[0] *= -1 if match["sign"] else 1
        numbers += values
    return numbers


def _parse_values(token: str, language: str) -> list[Fraction]:
    """Return the value of digits and separators, or several for a list such as 1,2,3."""
    token = re.sub(r"\d", lambda digit: str(unicodedata.digit(digit[0])), token)
    token = re.sub(r"[\s'’٬]", "", token).replace("،", ",")
    if "٫" in token:
        token, language = token.replace("٫", "."), "en"
    readings = {
        decimal: Fraction(token.replace(grouping, "").replace(decimal, "."))
        for decimal, grouping in (".,", ",.")
        if re.fullmatch(  # groups of two digits are Indian
            rf"(\d*|[1-9]\d{{0,2}}([{grouping}]\d\d)*([{grouping}]\d{{3}})+)([{decimal}]\d+)?",
            token,
        )
    }
    if not readings:
        return list(map(Fraction, re.findall(r"\d+", token)))
    prefers_comma = language in (
        _DECIMAL_COMMA_LANGUAGES if "," in token else _POINT_GROUPING_LANGUAGES
    )
    return [readings.get("," if prefers_comma else ".", next(iter(readings.values())))]

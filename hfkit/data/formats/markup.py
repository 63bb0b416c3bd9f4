"""Extract the text of subtitles, translation memories and treebanks."""

import html
import io
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from hfkit.data.formats.text import TextFile
from hfkit.data.table import Table
from hfkit.errors import InputError, format_first_line

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_TMX_CODES = ("bpt", "ept", "it", "ph", "ut")  # hold the source document's formatting


def parse_srt(file: TextFile) -> Table:
    """Return a table with the plain text of each cue of a SubRip `file`."""
    import pysubs2

    cues = pysubs2.SSAFile.from_string(file.text, "srt")
    return _build_cue_table(file, "SubRip", [cue.plaintext for cue in cues])


def parse_webvtt(file: TextFile) -> Table:
    """Return a table with the plain text of each cue of a WebVTT `file`."""
    import webvtt

    try:
        cues = webvtt.from_string(file.text)
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise _build_format_error(file, "WebVTT", error) from error
    texts = [html.unescape(cue.text) for cue in cues.captions]
    return _build_cue_table(file, "WebVTT", texts, omits_empty_cues=True)


def parse_tmx(file: TextFile) -> Table:
    """Return a table with a row per translation unit of `file`, and a column per language."""
    try:
        units = [
            {
                variant.get(_XML_LANG, variant.get("lang", "text")).lower(): _extract_text(segment)
                for variant in unit.iterfind("{*}tuv")
                for segment in variant.iterfind("{*}seg")
            }
            for unit in ElementTree.fromstring(file.text.lstrip()).iterfind(".//{*}tu")
        ]
    except (ElementTree.ParseError, RecursionError) as error:
        raise _build_format_error(file, "TMX", error) from error
    languages = list(dict.fromkeys(language for unit in units for language in unit))
    rows = ([unit.get(language, "") for language in languages] for unit in units)
    return _build_table(file, languages, rows)


def parse_conllu(file: TextFile) -> Table:
    """Return a table with the text of each sentence of a CoNLL-U `file`."""
    import conllu

    try:
        rows = [
            [sentence.metadata.get("text") or "".join(_iter_surface_forms(sentence))]
            for sentence in conllu.parse_incr(io.StringIO(file.text))
            if sentence
        ]
    except conllu.exceptions.ParseException as error:
        raise _build_format_error(file, "CoNLL-U", error) from error
    return _build_table(file, ["text"], rows)


def _iter_surface_forms(sentence: Iterable[dict[str, Any]]) -> Iterator[str]:
    """A multiword token, whose id is a range, replaces its words. An empty node has no text."""
    last_id = 0
    for token in sentence:
        token_id = token["id"]
        first, separator, last = (
            token_id if isinstance(token_id, tuple) else (token_id, "", token_id)
        )
        if separator != "." and (first or 0) > last_id:
            last_id = last
            yield token["form"] + (
                "" if (token.get("misc") or {}).get("SpaceAfter") == "No" else " "
            )


def _extract_text(element: ElementTree.Element) -> str:
    parts = [element.text or ""]
    for child in element:
        is_code = child.tag.rpartition("}")[2] in _TMX_CODES
        parts += ["" if is_code else _extract_text(child), child.tail or ""]
    return "".join(parts)


def _build_cue_table(
    file: TextFile, format_name: str, texts: list[str], omits_empty_cues: bool = False
) -> Table:
    """The parsers skip a cue with a malformed timestamp, or merge it into the previous cue."""
    lines = file.text.split("\n")
    expected_count = sum(
        "-->" in line
        and line.lstrip()[:1].isdecimal()
        and bool(following.strip() or not omits_empty_cues)
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
    )
    if not texts or len(texts) < expected_count:
        raise InputError(
            f"Cannot read {file.name} as {format_name}: {len(texts):,} of its {expected_count:,} "
            "cues are valid. Correct the timestamps."
        )
    return _build_table(file, ["text"], ([text] for text in texts))


def _build_table(file: TextFile, columns: list[str], rows: Iterable[list[str]]) -> Table:
    """Line breaks inside a cue or a segment are layout, so they become spaces."""
    cells = [[" ".join(text.split()) for text in row] for row in rows]
    return Table(file.name, columns, cells, range(1, len(cells) + 1), unit="Record")


def _build_format_error(file: TextFile, format_name: str, error: Exception) -> InputError:
    return InputError(f"Cannot read {file.name} as {format_name}: {format_first_line(error)}.")

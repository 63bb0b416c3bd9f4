"""Reading subtitles, translation memories and treebanks."""

import html

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hfkit
from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions, parse_table
from hfkit.data.formats.text import TextFile


def parse_markup(suffix, content):
    return parse_table(TextFile(f"a.{suffix}", content, []), ReadOptions())


def format_srt(texts):
    return "".join(
        f"{index}\n00:00:0{index},000 --> 00:00:0{index},900\n<i>{text}</i>\n\n"
        for index, text in enumerate(texts, 1)
    )


def format_vtt(texts):
    cue = "NOTE checked\n\nintro\n00:01.000 --> 00:02.000 align:start\n<v Anna>{}</v>\n\n"
    return "WEBVTT\n\n" + "".join(cue.format(html.escape(text)) for text in texts)


def format_tmx(texts):
    unit = '<tu><note>x</note><tuv xml:lang="fi"><seg><bpt>{{b</bpt><hi>{}</hi></seg></tuv></tu>'
    return f"<tmx><body>{''.join(unit.format(html.escape(text)) for text in texts)}</body></tmx>"


def format_conllu(texts):
    token = "\t".join(["1", "x", *"________"])
    return "".join(f"# text = {' '.join(text.split())}\n{token}\n\n" for text in texts)


FORMATTERS = {"srt": format_srt, "vtt": format_vtt, "tmx": format_tmx, "conllu": format_conllu}
TEXTS = st.from_regex(r"[aÄب1&',=]{1,5}([ \n][aÄب1&',=]{1,5}){0,3}", fullmatch=True)


@pytest.mark.parametrize("suffix", FORMATTERS)
@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(TEXTS, min_size=1, max_size=5))
def test_markup_gives_only_its_texts(suffix, texts):
    table = parse_markup(suffix, FORMATTERS[suffix](texts))
    assert table.rows == [[" ".join(text.split())] for text in texts]


@pytest.mark.parametrize(
    ("suffix", "content", "format_name"),
    [
        ("srt", "Just prose\n", "SubRip"),
        ("srt", format_srt("ab").replace("02,900", "2"), "SubRip"),
        ("vtt", format_srt("ab"), "WebVTT"),
        ("tmx", format_tmx("ab")[:-9], "TMX"),
        ("conllu", "Just prose\n", "CoNLL-U"),
    ],
)
def test_invalid_markup_error_names_the_format(suffix, content, format_name):
    with pytest.raises(InputError, match=f"as {format_name}"):
        parse_markup(suffix, content)


def test_tmx_pairs_segments_by_language():
    fi, en = '<tuv xml:lang="FI"><seg>Hei</seg></tuv>', '<tuv lang="en"><seg>Hi</seg></tuv>'
    table = parse_markup("tmx", f"<tmx><tu>{fi}{en}</tu><tu>{en}{fi}</tu><tu>{en}</tu></tmx>")
    assert table.columns == ["fi", "en"]
    assert table.rows == [["Hei", "Hi"], ["Hei", "Hi"], ["", "Hi"]]


def test_conllu_without_text_comment_joins_surface_forms():
    tokens = [("1-2", "Ettei", "_"), ("1", "Että", "_"), ("2", "ei", "_"), ("2.1", "x", "_")]
    tokens += [("3", "sada", "SpaceAfter=No"), ("4", ".", "_")]
    lines = ["\t".join([index, form, *"_______", misc]) for index, form, misc in tokens]
    assert parse_markup("conllu", "\n".join(lines)).rows == [["Ettei sada."]]


def test_bleu_of_unrelated_subtitles_ignores_equal_timestamps(tmp_path):
    (hypotheses := tmp_path / "a.srt").write_text(format_srt(["one two three four"] * 5))
    (references := tmp_path / "b.srt").write_text(format_srt(["five six seven eight"] * 5))
    assert hfkit.score(hypotheses, references, metrics="bleu").systems[0].metrics["bleu"].value == 0

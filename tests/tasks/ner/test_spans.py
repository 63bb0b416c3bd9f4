"""Reading entities that are annotated as character spans."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hfkit import InputError
from hfkit.data.formats.records import convert_to_table
from hfkit.data.labeled import ColumnOptions
from hfkit.tasks.ner.data import read_ner_examples

SPAN_FORMATS = [
    lambda start, end, name: [start, end, name],
    lambda start, end, name: {"id": 1, "start_offset": start, "end_offset": end, "label": name},
    lambda start, end, name: {"start": start, "end": end, "labels": [name]},
    lambda start, end, name: {"start": start, "end": end, "label": name},
]
PHRASES = st.tuples(
    st.lists(st.text("aÖب7😀", min_size=1, max_size=1), min_size=1, max_size=3),
    st.sampled_from([None, "PER", "Work of art"]),
    st.sampled_from([" ", "\n", "  "]),
)


def read_records(records):
    return read_ner_examples(convert_to_table(records), ColumnOptions([], [], {}))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(PHRASES, max_size=6), st.sampled_from(SPAN_FORMATS), st.booleans())
def test_spans_give_the_annotated_words(phrases, format_span, is_stringified):
    text, spans, expected = "", [], []
    for words, name, separator in [*phrases, (["Oulu"], "LOC", "")]:
        phrase = " ".join(words)
        if name:
            spans.insert(0, format_span(len(text), len(text) + len(phrase), name))
            expected.append((words, name))
        text += phrase + separator
    [example], _ = read_records([{"text": text, "label": str(spans) if is_stringified else spans}])
    actual = [(list(example.words[start:end]), name) for start, end, name in example.entities]
    assert actual == expected


def test_partial_overlapping_and_missing_spans_are_counted():
    spans = [[0, 4, "LOC"], [0, 15, "ORG"], [16, 24, "LOC"]]
    rows = [("Oulun yliopisto Helsingissä.", spans), ("No names", []), ("Not done", None)]
    examples, notes = read_records([{"text": text, "label": cell} for text, cell in rows])
    assert [example.label for example in examples] == [("B-ORG", "I-ORG", "B-LOC", "O"), ("O", "O")]
    for expected in ("extended 1 span", "skipped 1 span", "skipped 1 row"):
        assert expected in " ".join(notes)


@pytest.mark.parametrize(
    ("span", "cause"),
    [
        ([0, 40, "PER"], "offsets from 0 to 9"),
        ({"start": 1, "end": 5, "text": "Anna", "labels": ["PER"]}, "characters 1 to 5"),
    ],
)
def test_invalid_offsets_are_rejected(span, cause):
    with pytest.raises(InputError, match=f"Line 1 .*{cause}"):
        read_records([{"text": "Anna left", "label": [span]}])

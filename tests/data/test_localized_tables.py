"""Tables with Swedish and Arabic headers, labels and numbers."""

import pytest
import sacrebleu
from data_support import DEFAULT_COLUMNS

import hfkit
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions, load_labeled_dataset
from hfkit.data.load import UNSPLIT, load_dataset
from hfkit.data.sentence_pairs import read_scored_pairs
from hfkit.metrics.squad import get_normalization_rules, score_answer
from hfkit.tasks.similarity.data import (
    load_embedding_dataset,
    read_sentence_files,
)

SWEDISH = [f"Maten var väldigt bra i vecka {index}." for index in range(40)]
ARABIC = [f"كان الطعام جيدا في الأسبوع {index}" for index in range(40)]
UNVOWELLED, VOWELLED = "كتب الولد الدرس في البيت", "كَتَبَ الوَلَدُ الدَّرْسَ فِي البَيْـــتِ"


def make_raw_dataset(columns):
    return load_dataset(columns, ReadOptions())


def test_direction_mark_does_not_create_class():
    raw_dataset = make_raw_dataset(
        {"Kommentar": SWEDISH, "Omdöme": ["سلبي", "إيجابي", "\u200fسلبي", "إيجابي"] * 10}
    )
    assert load_labeled_dataset(raw_dataset, None, DEFAULT_COLUMNS, False, None, 0).classes == [
        "إيجابي",
        "سلبي",
    ]


def test_read_scored_pairs_parses_arabic_digits_and_skips_missing():
    scores = ["٤٫٢", "١", "n/a", "٠٫٥"] * 10
    pairs, _ = read_scored_pairs(
        make_raw_dataset({"a": ARABIC, "b": SWEDISH, "c": scores}).splits[UNSPLIT], [], []
    )
    assert [pair.label for pair in pairs[:3]] == [4.2, 1, 0.5]


def test_wrong_answer_column_is_triplet_negative():
    negatives = [f"Läraren var rolig {index} gånger" for index in range(40)]
    raw_dataset = make_raw_dataset({"Fråga": ARABIC, "Fel svar": negatives, "Rätt svar": SWEDISH})
    dataset = load_embedding_dataset(raw_dataset, None, DEFAULT_COLUMNS, None, 0)
    assert all(
        example.texts[1] in SWEDISH and example.texts[2] in negatives for example in dataset.train
    )


def test_load_pairs_infers_direction_from_column_names():
    for target_name, source_name in (("Översättning", "Källtext"), ("الترجمة", "النص الأصلي")):
        assert hfkit.load_pairs({target_name: SWEDISH, source_name: ARABIC}).direction.codes == (
            "ar",
            "sv",
        )


def test_vowel_marks_affect_chrf_but_not_rouge():
    result = hfkit.score([VOWELLED], [UNVOWELLED])
    assert result.metrics["rouge2"].value == 1
    assert result.metrics["chrf"].value == sacrebleu.corpus_chrf([VOWELLED], [[UNVOWELLED]]).score
    assert any("--no-vowel-marks" in note for note in result.notes)


def test_score_removes_vowel_marks_on_request():
    result = hfkit.score([VOWELLED], [UNVOWELLED], vowel_marks=False)
    assert result.metrics["bleu"].value == pytest.approx(100) and not result.notes
    assert "vowel-marks:removed" in result.systems[0].signature


def test_word_lookup_ignores_vowel_marks(tmp_path):
    (vectors := tmp_path / "a.vec").write_text("كتب 1 0\nقَرَأَ 1 1\nبيت 0 1\n", "utf-8")
    assert hfkit.words("كَتَبَ", vectors, top=1).tables[0].rows == [["قَرَأَ", 0.7071]]
    assert len(hfkit.words("قرأ", vectors).tables[0].rows) == 2


@pytest.mark.parametrize(
    ("language", "answer", "accepted", "is_match"),
    [
        ("ar", "«البَيْت»،", "بيت", True),
        ("fi", "”Turussa”…", "turussa", True),
        ("fi", "A-luokka a", "A-luokka", False),
        ("zh", "1990年", "1909年", False),
        ("en", "a house", "the house", True),
    ],
)
def test_score_answer_normalizes_by_language(language, answer, accepted, is_match):
    assert (
        score_answer(answer, [accepted], get_normalization_rules(language))["exact_match"]
        == is_match
    )


@pytest.mark.parametrize("template", ["{}.txt", "train.{}"])
def test_read_sentence_files_infers_roles_from_file_names(template, tmp_path):
    roles = ("kysymys", "oikea_vastaus", "väärä_vastaus"), ("anchor", "positive", "negative")
    for case_index, names in enumerate(roles):
        (directory := tmp_path / str(case_index)).mkdir()
        for name in names:
            lines = "".join(f"{name} number {index}\n" for index in range(20))
            (directory / template.format(name)).write_text(lines, encoding="utf-8")
        dataset = load_embedding_dataset(
            read_sentence_files(directory, ReadOptions()), None, ColumnOptions([], [], {}), None, 0
        )
        assert tuple(text.split()[0] for text in dataset.train[0].texts) == names

"""Each task's reader accepts tables as pandas and R export them."""

import pandas
import pytest
from data_support import DEFAULT_COLUMNS, SENTENCES

import hfkit
from hfkit import InputError
from hfkit.data.corpus import read_corpus
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.load import load_dataset
from hfkit.tasks.multiple_choice.subjects import load_choice_dataset
from hfkit.tasks.qa.data import read_qa_examples
from hfkit.tasks.word_vectors.data import read_word_benchmark


@pytest.fixture
def split_workbook_path(tmp_path):
    frame = pandas.DataFrame(
        {"question": SENTENCES, "A": "on", "B": "ei", "C": "NA", "answer": "B"}
    )
    with pandas.ExcelWriter(path := tmp_path / "a.xlsx") as workbook:
        frame[:5].to_excel(workbook, sheet_name="dev")
        frame[5:].to_excel(workbook, sheet_name="test")
    return path


def test_score_parses_stringified_reference_lists(tmp_path):
    frame = pandas.DataFrame({"hyp": SENTENCES, "ref": [["muu lause", text] for text in SENTENCES]})
    frame.to_csv(tmp_path / "a.csv")
    assert hfkit.score(file=tmp_path / "a.csv").metrics["bleu"].value == pytest.approx(100)


def test_load_choice_dataset_reads_sheets_as_splits(split_workbook_path):
    _, test, fewshot, _ = load_choice_dataset(
        split_workbook_path, ReadOptions(), DEFAULT_COLUMNS, 1
    )
    assert [example.texts for example in fewshot + test] == [
        (text, "on", "ei") for text in SENTENCES
    ]
    assert len(fewshot) == 5


def test_read_corpus_reads_sheets_as_splits(split_workbook_path):
    corpus = read_corpus(split_workbook_path, "question", None, ReadOptions())
    assert corpus["test"].texts == SENTENCES[5:]


def test_read_qa_examples_reads_na_as_unanswerable():
    rows = [
        {"question": "Kerro " * 99, "context": "Yksi.", "answer": answer}
        for answer in ("Yksi", "NA")
    ]
    [table] = load_dataset(rows, ReadOptions()).splits.values()
    assert [example.answers for example in read_qa_examples(table, DEFAULT_COLUMNS)[0]] == [
        ("Yksi",),
        (),
    ]


def test_read_word_benchmark_ignores_index_column(tmp_path):
    rows = [("mies", "kuningas", "nainen", "kuningatar"), ("yksi", "kaksi", "kolme", "neljä")]
    pandas.DataFrame(rows, columns=list("abcd")).to_csv(tmp_path / "a.csv")
    assert read_word_benchmark(tmp_path / "a.csv", [], [], ReadOptions()).rows == rows


@pytest.mark.parametrize("shuffled", [(), ("human",), ("hyp", "ref", "human"), ("hyp", "ref")])
def test_score_aligns_shuffled_human_scores_by_index(tmp_path, shuffled):
    hypotheses = [text[: 9 + 2 * index] for index, text in enumerate(SENTENCES)]
    frame = pandas.DataFrame({"hyp": hypotheses, "ref": SENTENCES, "human": [1, 3, 2, 5] * 3})
    for name in frame:
        exported = frame.sample(frac=1, random_state=0) if name in shuffled else frame
        exported[name].to_csv(tmp_path / f"{name}.csv")
    paths = tmp_path / "hyp.csv", tmp_path / "ref.csv"
    actual = hfkit.score(*paths, "chrf", human=tmp_path / "human.csv")
    expected = hfkit.score(hypotheses, SENTENCES, "chrf", human=frame["human"])
    assert actual.tables[0].rows[0][1] == expected.tables[0].rows[0][1]


def test_score_rejects_id_and_score_that_resemble_decimals(tmp_path):
    (tmp_path / "a.csv").write_text("".join(f"{index},{index % 5}\n" for index in range(12)))
    with pytest.raises(InputError, match="or an id and a score"):
        hfkit.score(SENTENCES, SENTENCES, human=tmp_path / "a.csv")


def test_score_ignores_missing_reference_in_list():
    rows = [{"hyp": text, "ref": [text, None]} for text in SENTENCES]
    assert hfkit.score(file=rows).metrics["chrf"].value == 100


def test_score_rejects_list_as_hypothesis():
    with pytest.raises(InputError, match="got list"):
        hfkit.score(file=[{"hyp": ["a"], "ref": "a"}])


def test_load_choice_dataset_reads_all_subject_sheets(tmp_path):
    frame = pandas.DataFrame({"question": SENTENCES, "A": "on", "B": "ei", "answer": "B"})
    with pandas.ExcelWriter(path := tmp_path / "a.xlsx") as workbook:
        frame[:5].to_excel(workbook, sheet_name="Biologia")
        frame[5:].to_excel(workbook, sheet_name="Final test")
    assert len(load_choice_dataset(path, ReadOptions(), DEFAULT_COLUMNS, 0)[1]) == len(SENTENCES)


def test_load_pairs_ignores_metadata_column():
    rows = [
        {"fi": text, "en": f"Sentence {index}.", "meta": {"a": "b"}}
        for index, text in enumerate(SENTENCES)
    ]
    assert {pair.texts[0] for pair in hfkit.load_pairs(rows).train} < set(SENTENCES)

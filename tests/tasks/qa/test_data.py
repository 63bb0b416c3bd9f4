"""Reading extractive QA examples from SQuAD files and tables."""

import pandas
import pytest
import transformers
from qa_samples import PASSAGE, QUESTIONS, format_squad, read_questions
from tiny import build_tiny_model, build_tiny_tokenizer

import hfkit
from hfkit import InputError


@pytest.fixture(scope="module")
def model_and_tokenizer():
    model = build_tiny_model("bert", transformers.AutoModelForQuestionAnswering)
    return model, build_tiny_tokenizer(framed=True)


@pytest.fixture
def unlabeled_test_directory(tmp_path):
    (tmp_path / "dev.json").write_text(format_squad(QUESTIONS))
    (tmp_path / "test.json").write_text(format_squad([{"question": "Missä?"}]))
    return tmp_path


def test_read_qa_examples_returns_same_examples_for_every_format(tmp_path):
    questions = [record["question"] for record in QUESTIONS]
    frame = pandas.DataFrame({"context": PASSAGE, "question": questions})
    hub_frame = frame.assign(
        answers=[{"text": ["Åbo"], "answer_start": [13]}, {"text": [], "answer_start": []}]
    )
    flat_frame = frame.assign(vastaus=["Åbo", ""], answer_start=[14, None])
    (tmp_path / "squad.json").write_text(format_squad(QUESTIONS))
    hub_frame.to_parquet(tmp_path / "hub.parquet")
    hub_frame.to_csv(tmp_path / "hub.csv")
    pandas.read_parquet(tmp_path / "hub.parquet").to_csv(tmp_path / "arrays.csv")
    flat_frame.rename(columns={"question": "Kysymys"}).to_excel(tmp_path / "flat.xlsx", index=False)

    expected = [("Mikä on Turku?", PASSAGE, ("Åbo",), (14, 17)), ("Kuka?", PASSAGE, (), None)]
    for source in (hub_frame, *tmp_path.iterdir()):
        assert read_questions(source) == expected, source


def test_read_qa_examples_does_not_match_answer_inside_word():
    with pytest.raises(InputError, match=r"“no” .*passage"):
        read_questions([{"question": "Is it?", "context": "It is not.", "answer": "no"}])


@pytest.mark.parametrize(
    ("passage", "answer"), [("جاء الطَّالِبُ اليوم", "الطالب"), ("جاء الطالب اليوم", "الطَّالِبُ")]
)
def test_read_qa_examples_matches_answer_regardless_of_diacritics(passage, answer):
    rows = [{"question": "من؟", "context": passage, "answer": answer}]
    [(*_, (start, end))] = read_questions(rows)
    assert passage[start:end] == passage.split()[1]


def test_missing_answer_error_names_file_and_record(tmp_path):
    text = format_squad([QUESTIONS[0], {"question": "Kuka?", "answers": [{"text": "Oulu"}]}])
    (path := tmp_path / "squad.json").write_text(text)
    with pytest.raises(InputError, match=r"Record 2 of .*squad\.json.*“Oulu”"):
        read_questions(path)


def test_evaluate_replaces_unlabeled_test_split_with_validation(
    model_and_tokenizer, unlabeled_test_directory
):
    result = hfkit.evaluate(model_and_tokenizer, unlabeled_test_directory)
    assert result.data["name"].endswith("dev.json")


def test_finetune_rejects_explicit_unlabeled_test_file(
    model_and_tokenizer, unlabeled_test_directory
):
    (unlabeled_test_directory / "train.json").write_text(format_squad(QUESTIONS))
    test_path = unlabeled_test_directory / "test.json"
    with pytest.raises(InputError, match=r"test\.json has no .*answer"):
        hfkit.finetune(
            "qa", unlabeled_test_directory, model_and_tokenizer, test=test_path, dry_run=True
        )

"""Reading multiple-choice questions, their answer keys and their few-shot split."""

import pandas
import pytest
from choice_samples import ROWS, write_questions
from hypothesis import given, settings
from hypothesis import strategies as st

from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions
from hfkit.tasks.multiple_choice.prompts import format_prompt, select_style
from hfkit.tasks.multiple_choice.subjects import load_choice_dataset

GOLD_INDICES = [0, 2, 1]
EXPECTED_QUESTIONS = list(zip(ROWS, GOLD_INDICES, strict=True))


def load_examples(source, shots=0):
    """Return the test examples and the few-shot examples."""
    _, test_examples, fewshot_examples, _ = load_choice_dataset(
        source, ReadOptions(), ColumnOptions([], [], {}), shots
    )
    return test_examples, fewshot_examples


def load_questions(source):
    return [(list(example.texts), example.gold_index) for example in load_examples(source)[0]]


def get_gold_choice(example):
    return example.texts[1 + example.gold_index]


def test_load_choice_dataset_returns_same_examples_for_every_format(tmp_path):
    frame = pandas.DataFrame([{"question": row[0], "choices": row[1:]} for row in ROWS])
    frame.assign(answer=GOLD_INDICES).to_csv(tmp_path / "lists.csv", index=False)
    arc_choices = [{"text": row[1:], "label": list("ABC")} for row in ROWS]
    finnish_header = ["Kysymys", "A", "B", "C", "Vastaus"]
    indexed_header = ["question", "choice0", "choice1", "choice2", "answer"]
    sources = [
        write_questions(tmp_path / "letters.csv", "ACB"),
        write_questions(tmp_path / "zero_based.csv", GOLD_INDICES),
        write_questions(tmp_path / "one_based.csv", [1, 3, 2], finnish_header),
        write_questions(tmp_path / "lowercase.csv", "acb", indexed_header),
        tmp_path / "lists.csv",
        frame.assign(answer=["matolla", "Lunta", "Kissa"]),
        frame.assign(choices=arc_choices, answerKey=["A", "3", "B"]),
    ]
    for source in sources:
        assert load_questions(source) == EXPECTED_QUESTIONS, source


@pytest.mark.parametrize("answer_keys", ["ADB", [0, 7, 0], [0, 3, 0], ["A", "", "B"], [0, -1, 1]])
def test_invalid_answer_key_error_names_file_and_line(answer_keys, tmp_path):
    with pytest.raises(InputError, match=rf"Line 2 of .*questions\.csv.* '{answer_keys[1]}'"):
        load_examples(write_questions(tmp_path / "questions.csv", answer_keys))


def test_load_choice_dataset_rejects_ambiguous_index_base(tmp_path):
    with pytest.raises(InputError, match=r"from 1 or .*from 0"):
        load_examples(write_questions(tmp_path / "questions.csv", [1, 2, 1]))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"A": "D", "B": "C", "C": "B", "answer": "B"}, "C"),
        ({"B": "Turku", "A": "Oulu", "answer": "A"}, "Oulu"),
        ({"choices": ["CO", "Co"], "answer": "Co"}, "Co"),
        ({"choices": {"B": "Turku", "A": "Oulu"}, "answer": "A"}, "Oulu"),
        ({"choices": [{"label": "B", "text": "x"}, {"label": "A", "text": "y"}], "key": "B"}, "x"),
        ({"choices": "a; then b|c|d", "answer": "C"}, "d"),
        ({"choices": {"0": "x", "1": "y", "2": "z"}, "answer": "1"}, "y"),
        ({"choices": {"2": "1", "1": "2"}, "answer": 2}, "1"),
        ({"choices": {"yes": "x", "no": "y"}, "answer": "no"}, "y"),
        ({"choices": [7, 8, 9], "answer": 8}, "8"),
    ],
)
def test_load_choice_dataset_resolves_answer_key(row, expected):
    [example], _ = load_examples([{"context": "Anna asks.", "question": "Which?", **row}])
    assert example.texts[0] == "Anna asks.\nWhich?"
    assert get_gold_choice(example) == expected


def test_load_choice_dataset_reads_arabic_option_labels(tmp_path):
    header = ["السؤال", "أ", "ب", "ج", "الإجابة الصحيحة"]
    path = write_questions(tmp_path / "questions.csv", "أجب", header)
    examples, _ = load_examples(path)
    assert list(map(get_gold_choice, examples)) == ["matolla", "lunta", "Kissa"]


@pytest.mark.parametrize(
    "header", [",question,A,B,C", ",question,1,2,3", "n,question,A,B,C", "x,question,A,B,D"]
)
def test_load_choice_dataset_ignores_index_column(header, tmp_path):
    rows = [[index, *row] for index, row in enumerate(ROWS)]
    path = write_questions(tmp_path / "questions.csv", "ACB", [*header.split(","), "answer"], rows)
    assert load_questions(path) == EXPECTED_QUESTIONS


def test_load_choice_dataset_finds_dev_file_in_directory_named_test(tmp_path):
    (directory := tmp_path / "unit_test").mkdir()
    write_questions(directory / "dev.csv", "A", rows=ROWS[:1])
    test_path = write_questions(directory / "test.csv", "AB", rows=ROWS[1:])
    test_examples, fewshot_examples = load_examples(test_path, shots=1)
    assert (len(test_examples), len(fewshot_examples)) == (2, 1)


def test_load_choice_dataset_reads_mmlu(data):
    test_examples, fewshot_examples = load_examples(data / "tasks/mmlu", shots=5)
    assert (len(test_examples), len(fewshot_examples)) == (684, 20)
    assert len({example.subject for example in test_examples}) == 4


def test_load_choice_dataset_reads_blimp(data):
    examples, _ = load_examples(data / "lm/blimp")
    assert len(examples) == 3000


def test_load_choice_dataset_reads_arc(data):
    examples, _ = load_examples(data / "tasks/arc-easy-test.json")
    assert len(examples) == 2376
    assert len(examples[0].texts) == 5
    assert not any("Answer format" in example.texts[-1] for example in examples)
    assert get_gold_choice(examples[1]) == "breathing mask"


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(2, 120), st.sampled_from([0, 1, "A"]), st.booleans(), st.randoms())
def test_keyed_choices_give_the_gold_choice_in_any_order(count, first_key, is_nested, rng):
    keys = list("ABCDE"[:count]) if first_key == "A" else list(range(first_key, first_key + count))
    choices = [{"label": str(key), "text": f"choice {key}"} for key in rng.sample(keys, len(keys))]
    row = {"question": "Which?", "choices": choices}
    if is_nested:
        row = {"question": {"stem": "Which?", "choices": choices}}
    answer = rng.choice(keys)
    [example], _ = load_examples([row | {"answerKey": answer}])
    assert example.texts == ("Which?", *(f"choice {key}" for key in keys))
    assert get_gold_choice(example) == f"choice {answer}"


def test_more_choices_than_letters_use_the_text_prompt():
    row = {"question": "Question: Which?", "choices": [f"c{i}" for i in range(30)], "answer": "c29"}
    examples, notes = load_examples([row])[0], []
    assert select_style(None, examples, notes) == "text" and "30 choices" in notes[0]
    assert format_prompt(examples[0], "text", "en") == ("Question: Which?\nAnswer:", row["choices"])
    with pytest.raises(InputError, match="--prompt text"):
        select_style("letters", examples, [])


@pytest.mark.parametrize(
    ("name", "row_count", "gold_choice"),
    [("swesat-synonyms_test.jsonl", 739, "impuls"), ("exams-arabic", 537, "خزنة جهنم")],
)
def test_load_choice_dataset_reads_swedish_and_arabic_exams(data, name, row_count, gold_choice):
    examples, _ = load_examples(data / "choices" / name)
    assert (len(examples), get_gold_choice(examples[0])) == (row_count, gold_choice)

"""`evaluate --task generation`."""

import json

import pytest
from generation_support import train_chat_model

import hfkit
from hfkit.errors import InputError
from hfkit.results import Result

ROWS = [
    {"question": question, "answer": answer}
    for question, answer in {"right": "$1,250.00", "wrong": "8", "vague": "8", "long": "12"}.items()
]


def evaluate_rows(data=ROWS, **options):
    options = {"max_new_tokens": 20, "language": "en"} | options
    return hfkit.evaluate(train_chat_model(), data, task="generation", **options)


def get_table_rows(result, title):
    return next(table.rows for table in result.tables if table.title == title)


def get_first_prompt(result):
    return "\n".join(line for [line] in get_table_rows(result, "The first prompt"))


def test_truncated_and_unparsable_answers_are_counted_apart():
    result = evaluate_rows()
    outcomes = ["correct", "wrong", "unparsable", "truncated"]
    assert [item["outcome"] for item in result.items] == outcomes
    assert {row[0]: row[1] for row in get_table_rows(result, "Outcomes")} == dict.fromkeys(
        outcomes, 1
    )
    assert [row[-1] for row in get_table_rows(result, "Errors")] == outcomes[1:]
    assert [system.metrics["numeric_match"].value for system in result.systems] == [0.25, 0.5]
    assert any("1 of the 4 answers reached the limit of 20" in note for note in result.notes)


def test_signature_has_every_setting():
    signature = evaluate_rows(system="Be brief.", stop="##").systems[0].signature
    expected = "shots:0|system:'Be brief.'|max_new_tokens:20|temperature:0.0|stop:['##']|chat_templ"
    assert expected in signature and "precision:float32" in signature and "language:en" in signature


def test_saved_results_get_a_paired_test(tmp_path):
    evaluate_rows(max_new_tokens=60).save(tmp_path / "a.json")
    [test] = hfkit.compare(Result.load(tmp_path / "a.json"), evaluate_rows()).comparisons
    assert (test.metric, test.difference) == ("numeric_match", 0.25)


def test_any_text_metric_equals_score_on_the_answers_without_reasoning():
    rows = [{"question": "think", "answer": "5 more"}, {"question": "vague", "answer": "No clue."}]
    result = evaluate_rows(rows, metrics=["chrf", "token_f1"], max_new_tokens=40)
    expected = hfkit.score(["5\nmore", "No idea."], ["5 more", "No clue."], ["chrf", "token_f1"])
    assert result.metrics == expected.metrics


@pytest.mark.parametrize(
    ("options", "expected", "stop"),
    [
        ({}, "<s>s:S</s><s>u:right</s><s>a:$1,250.00</s><s>u:long</s><s>a:", None),
        (
            {"chat": False, "language": "fi"},
            "S\n\nKysymys: right\nVastaus: $1,250.00\n\nKysymys: long\nVastaus:",
            ["\n"],
        ),
        ({"chat": False, "template": "{question} ="}, "S\n\nright = $1,250.00\n\nlong =", ["\n"]),
    ],
)
def test_shots_come_from_the_training_split(options, expected, stop):
    result = evaluate_rows({"train": ROWS[:2], "test": ROWS[3:]}, shots=1, system="S", **options)
    assert (get_first_prompt(result), result.systems[0].settings["stop"]) == (expected, stop)


def test_worked_solution_ends_only_at_the_next_question():
    rows = [{"question": row["question"], "answer": "2 + 2\n#### 4"} for row in ROWS]
    result = evaluate_rows(rows, shots=1, chat=False, max_new_tokens=1)
    assert (result.systems[0].settings["stop"], *result.metrics) == (
        ["\nQuestion:"],
        "numeric_match",
    )


def test_shots_from_the_test_rows_are_not_scored():
    result = evaluate_rows(shots=1)
    [shot] = {row["question"] for row in ROWS} - {item["question"] for item in result.items}
    assert get_first_prompt(result).startswith(f"<s>u:{shot}</s>")


@pytest.mark.parametrize(
    "record",
    [
        {"question": "vague", "answer": ["Yes", "no idea"]},
        {"question": "vague", "answers": {"text": ["no idea"], "answer_start": [0]}},
        {
            "paragraphs": [
                {"context": "", "qas": [{"question": "vague", "answers": [{"text": "no idea"}]}]}
            ]
        },
        {
            "messages": [
                {"role": "user", "content": "vague"},
                {"role": "assistant", "content": "no idea"},
            ]
        },
    ],
)
def test_reference_layouts(tmp_path, record):
    (tmp_path / "data.json").write_text(json.dumps([record]))
    assert evaluate_rows(tmp_path / "data.json").metrics["exact_match"].value == 1


@pytest.mark.parametrize(
    "options", [{"template": r"{question} \boxed{answer}"}, {"text": "answer"}]
)
def test_prompt_cannot_contain_the_reference(options):
    with pytest.raises(InputError, match="would contain the reference"):
        evaluate_rows(**options)


def test_bad_message_does_not_select_the_text_column():
    row = {"messages": [{"role": "narrator", "content": "a"}], "text": "a b", "answer": "b"}
    with pytest.raises(InputError, match="narrator"):
        evaluate_rows([row])


def test_table_without_answers_is_refused():
    with pytest.raises(InputError, match="--label"):
        evaluate_rows([{"question": "vague"}])


def test_generation_option_is_refused_in_another_task():
    with pytest.raises(InputError, match="--stop does not apply to the task choice"):
        hfkit.evaluate(train_chat_model(), "sample", stop="a")

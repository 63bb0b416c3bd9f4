import json

import pytest

from hfkit.data.conversations import read_conversations
from hfkit.data.table import Table
from hfkit.errors import InputError

MESSAGES = [{"role": "user", "content": "Käännä\n\ncat"}, {"role": "assistant", "content": "kissa"}]
SHAREGPT = [{"from": "human", "value": "Käännä\n\ncat"}, {"from": "gpt", "value": "kissa "}]
PARTS = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in MESSAGES]


def read_messages(record, *columns, **options):
    table = Table("data.jsonl", list(record), [list(record.values())], [7])
    return read_conversations(table, *columns, **options)[0][0].messages


@pytest.mark.parametrize(
    "record",
    [
        {"messages": MESSAGES, "prompt": "unused", "answer": "unused"},
        {"messages": json.dumps(MESSAGES)},
        {"messages": str(MESSAGES)},
        {"messages": PARTS},
        {"conversations": SHAREGPT, "system": ""},
        {"instruction": "Käännä", "input": "cat", "output": "kissa"},
        {"instruction": "Käännä", "context": "cat", "response": "kissa", "category": "qa"},
        {"prompt": MESSAGES[:1], "completion": MESSAGES[1:]},
        {"prompt": "Käännä\n\ncat", "chosen": MESSAGES},
        {"Kysymys": "Käännä\n\ncat", "Vastaus": "kissa"},
        {"input": "Käännä\n\ncat", "output": "kissa"},
        {"1": "Käännä\n\ncat", "2": "kissa"},
    ],
)
def test_every_format_gives_the_same_messages(record):
    assert read_messages(record) == MESSAGES


def test_named_columns_and_system_prompt():
    record = {"a": "Käännä", "b": "cat", "c": "kissa", "system": "Be brief."}
    system = {"role": "system", "content": "Be brief."}
    assert read_messages(record, ["a", "b"], "c") == [system, *MESSAGES]
    assert read_messages(record, ["a", "b"], require_response=False) == [system, MESSAGES[0]]


@pytest.mark.parametrize("response", ["[1, 2]", '[{"from": "Turku"}]', "[]"])
def test_json_response_stays_text(response):
    assert read_messages({"prompt": "a", "response": response})[1]["content"] == response


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"a": "x", "b": "y"}, "is the prompt; name it with --text"),
        ({"prompt": "x", "b": "y"}, "is the response; name it with --label"),
        ({"messages": [{"role": "critic", "content": "x"}, *MESSAGES]}, "Line 7 .* 'critic'"),
        ({"messages": [{"role": "assistant", "content": [{"type": "image"}]}]}, "is not text"),
    ],
)
def test_unusable_record_names_the_cause(record, message):
    with pytest.raises(InputError, match=message):
        read_messages(record)

"""Questions for the extractive QA tests, and their SQuAD serialization."""

import json

from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions
from hfkit.data.load import load_dataset
from hfkit.tasks.qa.data import parse_squad, read_qa_examples

PASSAGE = "Åbo on vanha. Åbo on Turku."
QUESTIONS = [
    {"id": "1", "question": "Mikä on Turku?", "answers": [{"text": "Åbo", "answer_start": 14}]},
    {"id": "2", "question": "Kuka?", "answers": [], "is_impossible": True},
]


def format_squad(questions):
    """Return a SQuAD document with `questions` about PASSAGE."""
    paragraph = {"context": PASSAGE, "qas": questions}
    return json.dumps({"data": [{"paragraphs": [paragraph]}]}, indent=1)


def read_questions(source):
    """Return (question, passage, answers, character span) for each example of `source`."""
    [table] = load_dataset(source, ReadOptions(custom_parser=parse_squad)).splits.values()
    examples, _ = read_qa_examples(table, ColumnOptions([], [], {}))
    return [(*example.texts, example.answers, example.span) for example in examples]

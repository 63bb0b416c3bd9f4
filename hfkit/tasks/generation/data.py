"""Questions with reference answers, and their few-shot prompts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hfkit.data.columns import ANSWER, ROLES
from hfkit.data.conversations import ASSISTANT, SYSTEM, USER, Conversation, read_conversations
from hfkit.data.fewshot import FEWSHOT_SPLITS, get_prompt_labels
from hfkit.data.labeled import ColumnOptions
from hfkit.data.load import RawDataset, get_test_split, list_test_splits
from hfkit.data.table import Table, format_cell, parse_list_cell
from hfkit.errors import InputError
from hfkit.inference.completions import Prompt
from hfkit.inference.generation_options import PLACEHOLDER, GenerationOptions
from hfkit.progress import pluralize
from hfkit.tasks.generation.prompts import read_prompts

_REFERENCE = f"{ANSWER} {ROLES['reference']} response output completion expected solution label"


@dataclass(frozen=True)
class AnswerExample:
    prompt: Prompt
    references: list[str]
    line: int
    subject = ""  # all the examples share their few-shot examples
    classes = ()

    @property
    def exact_key(self) -> tuple[str, ...]:
        """The texts of the question's messages, without the system prompt."""
        messages = self.prompt.conversation.messages
        return tuple(message["content"] for message in messages if message["role"] != SYSTEM)


def read_answer_splits(
    source: RawDataset, columns: ColumnOptions, options: GenerationOptions, shot_count: int
) -> tuple[list[AnswerExample], list[AnswerExample], list[str]]:
    """Return the test examples, another split's examples if `shot_count` is positive, and notes."""
    examples, notes = _read_examples(get_test_split(source), columns, options)
    other_splits = source.splits.keys() - list_test_splits(source.splits)[:1]
    for split in FEWSHOT_SPLITS:
        if shot_count and split in other_splits:
            return examples, _read_examples(source.splits[split], columns, options)[0], notes
    return examples, [], notes


def build_fewshot_prompt(
    example: AnswerExample, shots: Sequence[AnswerExample], language: str, has_template: bool
) -> Prompt:
    """Return the prompt of `example` after `shots`: as earlier turns, and in lm-eval's format.

    With `has_template`, the plain text is the user's, without the words for question and answer.
    """
    question_label, answer_label = get_prompt_labels(language)

    def split_prompt(prompt: Prompt) -> tuple[list[Any], list[Any], str]:
        """Return the system message, if any, the other messages, and their plain text."""
        messages, text = prompt.conversation.messages, prompt.text
        system = messages[: messages[0]["role"] == SYSTEM]
        turns = messages[len(system) :]
        text = text.partition(f"{system[0]['content']}\n\n")[2] if system else text
        if [turn["role"] for turn in turns] == [USER] and not has_template:
            text = f"{question_label}: {text.strip().removeprefix(f'{question_label}: ')}"
            text = f"{text}\n{answer_label}:"
        return system, turns, text

    system, last_turns, last_text = split_prompt(example.prompt)
    messages, texts = list(system), [message["content"] for message in system]
    for shot in shots:
        _, turns, text = split_prompt(shot.prompt)
        messages += [*turns, {"role": ASSISTANT, "content": shot.references[0]}]
        texts.append(text + " " * (not text[-1].isspace()) + shot.references[0])
    conversation = Conversation(messages + last_turns, example.prompt.conversation.tools)
    return Prompt(conversation, "\n\n".join([*texts, last_text]))


def _read_examples(
    table: Table, columns: ColumnOptions, options: GenerationOptions
) -> tuple[list[AnswerExample], list[str]]:
    label_columns = list(map(table.get_column_index, columns.label))
    if not label_columns and (column := table.find_column_by_alias(_REFERENCE)) is not None:
        label_columns = [column]
    elif not label_columns and table.columns == ["1", "2"]:  # no header
        label_columns = [1]
    text_columns = columns.text
    for name in (
        *text_columns,
        *(match[2] for match in PLACEHOLDER.finditer(options.template or "")),
    ):
        if name is not None and table.get_column_index(name) in label_columns:
            raise InputError(
                f"The prompt would contain the reference answer, the column {name!r}. Remove it "
                "from --template and --text; for literal braces, double them."
            )
    if not text_columns and options.template is None:  # the answer must not enter the prompt
        kept = [index for index in range(len(table.columns)) if index not in label_columns]
        rows = [[row[index] for index in kept] for row in table.rows]
        questions = replace(table, columns=[table.columns[index] for index in kept], rows=rows)
    else:
        questions = table
    prompts, notes = read_prompts(questions, text_columns, options)
    if label_columns:
        references = [
            [text for column in label_columns for text in _parse_references(row[column])]
            for row in table.rows
        ]
        if len(table.columns) > 2:
            notes.append(f"Answer column: {' + '.join(table.columns[i] for i in label_columns)}.")
    else:
        references = [
            [m["content"] for m in chat.messages[-1:] if m["role"] == ASSISTANT and m["content"]]
            for chat in read_conversations(table, text_columns, require_response=False)[0]
        ]
    examples = [
        AnswerExample(prompt, texts, line)
        for prompt, texts, line in zip(prompts, references, table.lines, strict=True)
        if prompt and texts
    ]
    if not examples:
        raise InputError(
            f"No row of {table.name} has both a question and an answer. Name their columns with "
            f"--text and --label. {table.format_columns()}"
        )
    if skipped_count := len(table.rows) - len(examples):
        notes.append(f"Skipped {pluralize(skipped_count, 'row')} with no question or no answer.")
    return examples, table.notes + notes


def _parse_references(cell: Any) -> list[str]:
    """Return the answers in a text, a list, or SQuAD's `text` fields."""
    value = parse_list_cell(cell)
    if isinstance(value, dict) and "text" in value:
        value = value["text"]
    answers = [
        answer.get("text") if isinstance(answer, dict) else answer
        for answer in (value if isinstance(value, list) else [value])
    ]
    if isinstance(cell, str) and not all(isinstance(answer, str) for answer in answers):
        answers = [cell]  # the text only resembles a list, as the interval [1, 2] does
    return [text for answer in answers if (text := format_cell(answer).strip())]

"""Read the rows of a table as chat messages."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hfkit.data.columns import ANSWER, QUESTION
from hfkit.data.table import Table, format_cell, parse_list_cell
from hfkit.errors import InputError

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
_ROLES = {
    "system": SYSTEM, "developer": SYSTEM,
    "user": USER, "human": USER, "prompter": USER,
    "assistant": ASSISTANT, "gpt": ASSISTANT, "chatgpt": ASSISTANT, "bot": ASSISTANT,
    "model": ASSISTANT, "function_call": ASSISTANT,
    "tool": TOOL, "function": TOOL, "observation": TOOL,
}  # fmt: skip
# Column names, in order of precedence.
_MESSAGES = "messages conversations conversation chat dialog dialogue"
_PROMPT = f"instruction prompt {QUESTION} ohje kehote instruktion تعليمات user input inputs"
_CONTEXT = "context input konteksti kontext سياق"
_RESPONSE = f"response completion output {ANSWER} استجابة assistant chosen target targets"
_SYSTEM = "system system_prompt"

Message = dict[str, Any]  # `role`, `content`, and any tool fields of OpenAI's format
_TOOL_FIELDS = ("tool_calls", "tool_call_id", "name")


@dataclass(frozen=True)
class Conversation:
    """The messages of one row, and the JSON schemas of the tools that they can call."""

    messages: list[Message]
    tools: list[Any] = field(default_factory=list)
    unsupervised_indices: tuple[int, ...] = ()  # of the responses that have OpenAI's `weight` 0


def read_conversations(
    table: Table,
    prompt_columns: Sequence[str | int] = (),
    response_column: str | int | None = None,
    require_response: bool = True,
) -> tuple[list[Conversation], list[str]]:
    """Return one Conversation per row of `table`, and a note that names the columns.

    A cell is a text, or a list of OpenAI (`role`, `content`) or ShareGPT (`from`, `value`)
    messages. Blank cells give no message. Texts are stripped.

    Args:
        prompt_columns: Their texts are joined into the user's message. Inferred if empty: a
            messages column, or an instruction with its context, as in Alpaca and Dolly.
        response_column: The assistant's message. Inferred if None.
        require_response: Whether to read responses. If False, only `response_column` is read as
            one, and a conversation can end with the user's message.
    """
    prompts, response = _find_columns(table, prompt_columns, response_column, require_response)
    system, tools = map(table.find_column_by_alias, (_SYSTEM, "tools"))
    conversations = []
    for row_index, row in enumerate(table.rows):
        try:
            messages = _parse_cells([row[column] for column in prompts], USER)
            if response is not None:
                responses = _parse_cells([row[response]], ASSISTANT)
                repeats_prompt = responses[: len(messages)] == messages  # as `chosen` often does
                messages = responses if repeats_prompt else messages + responses
            if system is not None and messages and messages[0]["role"] != SYSTEM:
                messages = _parse_cells([row[system]], SYSTEM) + messages
        except InputError as error:
            raise InputError(f"{table.format_location(row_index)} {error}") from error
        schemas = None if tools is None else _parse_list(row[tools])
        unsupervised = tuple(i for i, m in enumerate(messages) if m.pop("weight", None) == 0)
        conversations.append(Conversation(messages, schemas or [], unsupervised))
    columns = {"Prompt" if response is not None or not require_response else "Messages": prompts}
    columns |= {"Response": [response], "System prompt": [system], "Tools": [tools]}
    descriptions = (
        f"{role} column: {' + '.join(table.columns[index] for index in indices)}."
        for role, indices in columns.items()
        if None not in indices
    )
    return conversations, [" ".join(descriptions)]


def _find_columns(
    table: Table,
    prompt_columns: Sequence[str | int],
    response_column: str | int | None,
    require_response: bool,
) -> tuple[Any, Any]:
    """Return the indices of the prompt columns, and that of the response column or None."""
    prompts = list(map(table.get_column_index, prompt_columns))
    response = None if response_column is None else table.get_column_index(response_column)
    if not prompts and (messages := table.find_column_by_alias(_MESSAGES)) is not None:
        prompts = [messages]
    elif not prompts and (instruction := table.find_column_by_alias(_PROMPT)) is not None:
        indices = dict.fromkeys((instruction, table.find_column_by_alias(_CONTEXT)))
        prompts = [index for index in indices if index not in (None, response)]
    if not prompts and len(table.columns) == 1:
        prompts = [0]
    elif not prompts and require_response and table.columns == ["1", "2"]:  # no header
        prompts, response = ([0], 1) if response is None else ([1 - response], response)
    is_complete = any(
        isinstance(item, dict) and _get_role(item) == ASSISTANT
        for row in table.rows[:100]
        for column in prompts
        for item in (_parse_list(row[column]) or [])[-1:]
    )
    if require_response and response is None and not is_complete:
        response = table.find_column_by_alias(_RESPONSE)
    lacks_response = require_response and response is None and not is_complete
    if not prompts or response in prompts or lacks_response:
        role, option = ("response", "--label") if prompts else ("prompt", "--text")
        raise InputError(
            f"Cannot tell which column of {table.name} is the {role}; name it with {option}. "
            + table.format_columns()
        )
    return prompts, response


def _parse_list(cell: Any) -> list[Any] | None:
    """Return a list, also one that a CSV file stores as JSON or as Python, or else None."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError):
            return json.loads(cell)
    return value if isinstance(value := parse_list_cell(cell), list) else None


def _get_role(item: dict[str, Any]) -> str | None:
    return _ROLES.get(str(item.get("role") or item.get("from")).lower())


def _parse_cells(cells: list[Any], role: str) -> list[Message]:
    """Return the messages of one cell, or the texts of `cells` as one message of `role`."""
    items = _parse_list(cells[0]) if len(cells) == 1 else None
    if items and all(isinstance(item, dict) and item.keys() & {"role", "from"} for item in items):
        if not isinstance(cells[0], str) or any(map(_get_role, items)):  # else a JSON response
            return [message for message in map(_parse_message, items) if message]
    elif items is not None and not isinstance(cells[0], str):
        if items:
            raise InputError("has a list whose items have no `role` and `content`.")
        return []
    texts = (
        json.dumps(cell, ensure_ascii=False)
        if isinstance(cell, dict)
        else format_cell(cell).strip()
        for cell in cells
    )
    content = "\n\n".join(filter(None, texts))
    return [{"role": role, "content": content}] if content else []


def _parse_message(item: dict[str, Any]) -> Message | None:
    """Return the message in OpenAI's format, or None for an empty system message."""
    if (role := _get_role(item)) is None:
        raise InputError(
            f"has the role {item.get('role') or item.get('from')!r}. "
            "Rename it to system, user, assistant or tool."
        )
    content = item.get("content", item.get("value"))
    if not isinstance(content, str) and (parts := _parse_list(content)) is not None:
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in parts):
            raise InputError("has a message that is not text. Remove its images and other parts.")
        content = "".join(part["text"] for part in parts)
    message: Message = {"role": role, "content": format_cell(content).strip()}
    message |= {name: value for name in _TOOL_FIELDS if (value := parse_list_cell(item.get(name)))}
    if role == ASSISTANT and item.get("weight") == 0:
        message["weight"] = 0  # which `read_conversations` removes
    return message if message["content"] or role != SYSTEM else None

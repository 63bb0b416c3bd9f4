"""Building prompts from the rows of a table."""

from collections.abc import Sequence
from dataclasses import replace

from hfkit.data.conversations import ASSISTANT, SYSTEM, USER, Conversation, read_conversations
from hfkit.data.table import Table
from hfkit.errors import InputError
from hfkit.inference.completions import Prompt
from hfkit.inference.generation_options import PLACEHOLDER, GenerationOptions

_CONTEXT_COLUMNS = ("system", "system_prompt", "tools")  # which apply with a template too


def read_prompts(
    table: Table, text_columns: Sequence[str | int], options: GenerationOptions
) -> tuple[list[Prompt | None], list[str]]:
    """Return the prompt of each row, None if it has no text, and notes.

    `text_columns` are the values of --text. The responses at the end of a conversation are removed,
    since they are what the model generates.
    """
    if options.template is not None:
        if text_columns:
            raise InputError("--template names its own columns, so omit --text.")
        kept = [i for i, name in enumerate(table.columns) if name.lower() in _CONTEXT_COLUMNS]
        texts = fill_template(options.template, table)
        rows = [
            [text, *(row[i] for i in kept)] for text, row in zip(texts, table.rows, strict=True)
        ]
        table = replace(table, columns=["prompt", *(table.columns[i] for i in kept)], rows=rows)
    elif not text_columns and (named := table.find_columns_by_role("text")):
        try:  # without rows, only the lack of a prompt column raises
            read_conversations(replace(table, rows=[]), require_response=False)
        except InputError:
            text_columns = [table.columns[named[0]]]
    conversations, notes = read_conversations(table, text_columns, require_response=False)
    prompts = [
        _build_prompt(conversation, row, options.system)
        for conversation, row in zip(conversations, table.rows, strict=True)
    ]
    has_one_choice = options.template is not None or len(table.columns) == 1
    return prompts, [] if has_one_choice else notes


def fill_template(template: str, table: Table) -> list[str]:
    """Return `template` with each row's cells, or an empty text if all those cells are blank."""
    names = {match[2] for match in PLACEHOLDER.finditer(template) if match[2]}
    if not names:
        raise InputError(
            f"--template has no placeholder, such as {{{table.columns[0]}}}, for a column of "
            f"{table.name}. {table.format_columns()}"
        )
    try:
        columns = {name: table.get_strings(table.get_column_index(name)) for name in sorted(names)}
    except InputError as error:
        raise InputError(f"In --template: {error} For literal braces, double them.") from error

    def fill_row(row_index: int) -> str:
        if not any(cells[row_index].strip() for cells in columns.values()):
            return ""
        return PLACEHOLDER.sub(lambda match: match[1] or columns[match[2]][row_index], template)

    return list(map(fill_row, range(len(table.rows))))


def _build_prompt(conversation: Conversation, row: list, system: str | None) -> Prompt | None:
    messages = list(conversation.messages)
    while messages and messages[-1]["role"] in (ASSISTANT, SYSTEM):
        messages.pop()
    if not messages:
        return None
    if system is not None:
        messages = messages[messages[0]["role"] == SYSTEM :]
        messages = [{"role": SYSTEM, "content": system}] * bool(system) + messages
    texts = [message["content"] for message in messages]
    if [message["role"] for message in messages] in ([USER], [SYSTEM, USER]):
        # A message is stripped, but a continuation depends on the whitespace that ends its cell.
        cells = (cell for cell in row if isinstance(cell, str) and cell.strip() == texts[-1])
        texts[-1] = next(cells, texts[-1])
    else:
        texts = [f"{m['role'].capitalize()}: {m['content']}" for m in messages] + ["Assistant:"]
    return Prompt(Conversation(messages, conversation.tools), "\n\n".join(texts))

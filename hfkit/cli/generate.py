"""hfkit generate"""

from pathlib import Path
from typing import Any

import hfkit
from hfkit.cli.command import define_command
from hfkit.cli.options import JSON_LINES, TRAINED_MODEL
from hfkit.cli.output import Destination, print_lines, print_rows
from hfkit.errors import InputError
from hfkit.inference.generation_options import GenerationOptions, unescape_newlines
from hfkit.options import Option, get_options
from hfkit.progress import log_info

_OPTIONS: dict[str, Any] = get_options(GenerationOptions) | {
    "chat": Option(
        "Whether to apply a chat template. Default: with --file, if the model has one.",
        bool,
        flags="--chat/--no-chat",
    )
}


@define_command(
    hfkit.generate,
    output=["json"],
    prompt=Option("", metavar="[PROMPT]", is_argument=True),
    model=TRAINED_MODEL,
    file=Option("A table of prompts or chat messages; - is standard input.", Path),
    out=Option("Write the rows as .csv, .tsv, .json, .jsonl, .parquet or .xlsx.", Path),
    text=Option("The prompt column. Repeatable.", list[str], "COLUMN"),
    count=Option("The number of samples. Default: 1; 20 for a model trained on a list.", int),
    length=Option(
        "The maximum number of new tokens. Default: 50; 256 with --file or --chat; 300 for a "
        "character-level model.",
        int,
        flags="--length --max-new-tokens",
    ),
    temperature=Option(
        "The sampling temperature; 0 is greedy. Default: 1; 0 with --file or --chat.", float
    ),
    top_k=Option("Sample from the N most probable tokens.", int),
    top_p=Option("Sample from the top tokens with cumulative probability P.", float, "P"),
    next=Option("List the N most probable next tokens instead.", int),
    json=JSON_LINES,
    **_OPTIONS,
)
def main(destination: Destination, **arguments: Any) -> None:
    """Generate text with a causal language model, for one prompt or for each row of a file.

    An interrupted job with --out resumes when you run the same command again.
    """
    if destination.json and arguments["out"]:
        raise InputError("Choose either --json or --out.")
    rows = hfkit.generate(**unescape_newlines(arguments))
    if destination.json or arguments["file"] or arguments["out"]:
        print_lines(rows)
    elif arguments["next"]:
        cells = [[repr(row["token"]), round(row["probability"], 4)] for row in rows]
        print_rows("", ["next token", "probability"], cells)
    else:
        print_lines(row["text"] + ("\t(new)" if row.get("new") else "") for row in rows)
        if "new" in rows[0]:
            new_count = sum(row["new"] for row in rows)
            log_info(f"{new_count} of {len(rows)} are not in the model's data.")

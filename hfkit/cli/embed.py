"""hfkit embed"""

from pathlib import Path
from typing import Any

import hfkit
from hfkit.cli.command import define_command, resolve_stdin
from hfkit.cli.options import EMBEDDING_MODEL, JSON_LINES
from hfkit.cli.output import Destination, print_lines
from hfkit.errors import InputError
from hfkit.options import Option


@define_command(
    hfkit.embed,
    output=["json"],
    model=EMBEDDING_MODEL,
    out=Option("Write .npy or .parquet.", Path),
    role=Option("query or passage, for a model that has such prompts."),
    prompt=Option(
        "A prefix for each text. Default: the model's.", str, "TEXT", "--prompt --prefix"
    ),
    json=JSON_LINES,
)
def main(destination: Destination, **arguments: Any) -> None:
    """Compute a sentence embedding for each text, in input order."""
    if destination.json and arguments["out"]:
        raise InputError("Choose either --json or --out.")
    if arguments["file"] and not (arguments["out"] or destination.json):
        raise InputError("--file requires an output: --out FILE.npy, --out FILE.parquet or --json.")
    print_lines(vector.tolist() for vector in hfkit.embed(**resolve_stdin(arguments)))

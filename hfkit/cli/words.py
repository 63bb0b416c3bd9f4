"""hfkit words"""

from typing import Any

import hfkit
from hfkit.cli import Destination, define_command
from hfkit.cli.options import SCORE_COLUMN, TEXT_COLUMNS
from hfkit.options import REQUIRED, Option


@define_command(
    hfkit.words,
    queries=Option("", list[str], "[WORD]...", is_argument=True),
    model=Option(
        "A vector file, a run directory or a model.", flags="--model --vectors", default=REQUIRED
    ),
    data=Option("A benchmark: analogies, or scored word pairs.", metavar="FILE"),
    text=TEXT_COLUMNS,
    label=SCORE_COLUMN,
    limit=Option("The number of words to read from a vector file. Default: 300,000.", int),
)
def main(destination: Destination, **arguments: Any) -> None:
    """Query word vectors for nearest neighbors or king - man + woman, or run a benchmark."""
    destination.show(hfkit.words(**arguments))

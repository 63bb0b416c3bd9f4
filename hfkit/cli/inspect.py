"""hfkit inspect"""

from typing import Any

import hfkit
from hfkit.cli import Destination, define_command
from hfkit.options import Option


@define_command(
    hfkit.inspect,
    output=["json", "html", "out", "overwrite"],
    view=Option("", metavar="attention|senses|mask|tokens", is_argument=True),
    texts=Option("", list[str], "[TEXT]...", is_argument=True, default=None),
    model=Option("Repeatable for tokens. Default: by language.", list[str]),
    layer=Option("attention: the layer, counted from 1.", int),
    head=Option("attention: the head, counted from 1.", int),
)
def main(destination: Destination, texts: list[str] | None, **arguments: Any) -> None:
    """Show a model's attention, hidden states, predictions or tokenization.

    \b
    attention TEXT           attention heatmaps by layer and head
    senses WORD SENTENCE...  the word's cosine similarity between sentences, by layer
    mask SENTENCE...         fill-mask: the most probable tokens for [MASK]
    tokens TEXT...           the tokens of a text under several tokenizers
    """
    destination.show(hfkit.inspect(texts=texts or [], **arguments))

"""hfkit train"""

from typing import Any

import hfkit
from hfkit.api.train import TRAINING_FUNCTIONS
from hfkit.cli.command import build_application, define_command
from hfkit.cli.options import RANDOM_LIMIT
from hfkit.cli.output import Destination
from hfkit.options import Option

_DATA = Option("A text file, a table, a directory or sample.")
_SPLIT = Option("The unit of one text: lines, paragraphs or none. Inferred.", metavar="UNIT")

main = build_application(
    no_args_is_help=True, help="Train a small language model or word vectors from scratch."
)


@main.command("lm")
@define_command(
    TRAINING_FUNCTIONS["lm"],
    data=_DATA,
    arch=Option("The architecture: ngram, mlp or gpt (default). Repeatable.", list[str]),
    context=Option("The context length; 1 is a bigram. Repeatable. Default: 2, 3, 64.", list[int]),
    tokenizer=Option("char (default), bpe:N or word. Repeatable.", list[str]),
    add_k=Option("ngram: add-k smoothing. Default: interpolation.", float, "K"),
    width=Option("The embedding size. Default: 32 for mlp, 64 for gpt.", int),
    hidden=Option("mlp: hidden units, or 0. Default: {default}.", int),
    layers=Option("gpt: the number of layers. Default: {default}.", int),
    heads=Option("gpt: the number of attention heads. Default: {default}.", int),
    positions=Option("gpt: learned (default) or sinusoidal position embeddings."),
    split=_SPLIT,
    limit=RANDOM_LIMIT,
)
def train_language_models(destination: Destination, **arguments: Any) -> None:
    """Train n-gram, MLP or GPT language models, and rank them."""
    destination.show(hfkit.train("lm", **arguments))


@main.command("words")
@define_command(
    TRAINING_FUNCTIONS["words"],
    output=["json", "html"],
    data=_DATA,
    width=Option("The vector size. Default: {default}.", int),
    context=Option("The window size, in words on each side. Default: {default}.", int),
    negative=Option("The number of negative samples. Default: {default}.", int),
    min_count=Option("The minimum word frequency. Default: 5; 2 for a small corpus.", int),
    epochs=Option("Training epochs. Default: by the dataset size.", int),
    workers=Option("Worker threads. Only 1, the default, is deterministic.", int),
    split=_SPLIT,
)
def train_word_vectors(destination: Destination, **arguments: Any) -> None:
    """Train skip-gram word vectors."""
    destination.show(hfkit.train("words", **arguments))

"""hfkit sts"""

from typing import Any

import hfkit
from hfkit.cli import Destination, define_command
from hfkit.cli.options import RANDOM_LIMIT, SCORE_COLUMN, TEXT_COLUMNS
from hfkit.options import Option
from hfkit.tasks.similarity.benchmark import METHODS


@define_command(
    hfkit.sts,
    exclude=["or_sample"],
    data=Option("Scored sentence pairs, or sample. Default: the STS-B test split."),
    methods=Option(f"{', '.join(METHODS)}. Default: all.", list[str], flags="--method"),
    model=Option("A sentence-transformers model. Repeatable.", list[str]),
    encoder=Option("The model whose hidden states are pooled. Default: by language."),
    vectors=Option("A file or model of static embeddings. Default: the encoder's."),
    layers=Option("Also evaluate every layer of the encoder.", bool),
    text=TEXT_COLUMNS,
    label=SCORE_COLUMN,
    limit=RANDOM_LIMIT,
)
def main(destination: Destination, **arguments: Any) -> None:
    """Compare sentence embeddings on semantic textual similarity, with confidence intervals."""
    destination.show(hfkit.sts(**arguments, or_sample=not destination.out))

"""hfkit evaluate"""

from typing import Any

import hfkit
from hfkit.cli import Destination, define_command
from hfkit.cli.options import RANDOM_LIMIT, TEXT_COLUMNS
from hfkit.inference.generation_options import GenerationOptions, unescape_newlines
from hfkit.options import REQUIRED, Option, get_options
from hfkit.tasks.registry import list_task_names


@define_command(
    hfkit.evaluate,
    model=Option("A run directory or a Hub id. Retrieval: optional and repeatable.", list[str]),
    data=Option("A labeled file, a directory or a Hub id.", default=REQUIRED),
    task=Option(f"{', '.join(list_task_names('evaluate'))}. Default: by the model's head."),
    text=TEXT_COLUMNS,
    shots=Option("Multiple choice, generation: few-shot examples before each question.", int),
    prompt=Option("Multiple choice: score the letters (default) or the text.", metavar="STYLE"),
    metrics=Option(
        "Generation: exact_match, token_f1, numeric_match or any metric of hfkit score. "
        "Repeatable. Default: by the answers.",
        list[str],
        flags="--metric",
    ),
    method=Option("Retrieval: bm25, dense or hybrid. Repeatable. Default: all.", list[str]),
    reranker=Option("Retrieval: a cross-encoder that reorders the top hits."),
    rerank_top=Option("Retrieval: the number of hits to rerank. Default: 100.", int),
    passages=Option(
        "Retrieval: split long documents, or truncate them. Default: truncate if there are qrels.",
        bool,
        flags="--passages/--no-passages",
    ),
    limit=RANDOM_LIMIT,
    **dict[str, Any](get_options(GenerationOptions)),
)
def main(destination: Destination, **arguments: Any) -> None:
    """Evaluate a model on labeled data, with confidence intervals and baselines.

    Supports text classification, named entity recognition, question answering, retrieval and, for
    a causal language model, multiple choice and generated answers.
    """
    destination.show(hfkit.evaluate(**unescape_newlines(arguments)))

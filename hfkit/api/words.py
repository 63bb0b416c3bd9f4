"""Querying word vectors, and evaluating them on benchmarks."""

from collections.abc import Sequence
from typing import Any

from hfkit.api.inputs import parse_input_options
from hfkit.data.formats.tables import to_list
from hfkit.data.texts import to_strings
from hfkit.errors import InputError, check_limit
from hfkit.evaluation.builder import build_result
from hfkit.inference.static_embeddings import find_vectors, load_static_embeddings
from hfkit.options import (
    INPUT_KEYWORDS,
    ModelOptions,
    accept_keywords,
    build_options,
    list_keywords,
)
from hfkit.results import Result, describe_data
from hfkit.tasks.word_vectors.data import read_word_benchmark
from hfkit.tasks.word_vectors.evaluate import evaluate_benchmark
from hfkit.tasks.word_vectors.model import (
    build_neighbor_table,
    build_word_vectors,
    split_expressions,
)

_DEFAULT_MAX_WORDS = 300_000  # as in gensim's evaluation; vector files are sorted by frequency
# Only the embedding matrix is read, so there is no forward pass to configure.
_DOWNLOAD_KEYWORDS = list_keywords(ModelOptions, exclude=["device", "precision", "max_memory"])


@accept_keywords(INPUT_KEYWORDS, _DOWNLOAD_KEYWORDS)
def words(
    queries: str | Sequence[str] | None = None,
    model: Any = None,
    *,
    data: Any = None,
    top: int = 10,
    text: Sequence[str | int] | None = None,
    label: str | int | None = None,
    seed: int = 0,
    **options: Any,
) -> Result:
    """List the nearest neighbors of `queries`, such as `king - man + woman`, or evaluate on `data`.

    `model` is a vector file, a run directory of `hfkit train words`, or any model, whose input
    embeddings are used. `data` holds analogies or scored word pairs. `limit` is the number of
    words to read from a vector file.
    """
    read_options, limit = parse_input_options(options, *to_list(text), label)
    if (queries is None) == (data is None):
        raise InputError("Pass either words to look up, or a test set with --data.")
    check_limit(top, "--top")
    benchmark = None
    if data is not None:
        benchmark = read_word_benchmark(data, to_list(text), to_list(label), read_options)
    model_options = build_options(ModelOptions, options)
    max_words = limit or _DEFAULT_MAX_WORDS
    source = find_vectors(model, model_options)
    embeddings = load_static_embeddings(source, model_options, max_words=max_words)
    vectors, notes = build_word_vectors(embeddings), []
    if embeddings.tokenizer is None and len(vectors.words) == max_words:
        notes.append(f"Read the first {max_words:,} words; --limit overrides.")
    if limit and embeddings.tokenizer:
        notes.append("--limit had no effect: it counts the words of a file.")
    if benchmark:
        result = evaluate_benchmark(vectors, benchmark, seed)
        result.notes.extend(notes)
        return result
    expressions = split_expressions(to_strings(queries, "word"))
    tables = [build_neighbor_table(vectors, expression, top) for expression in expressions]
    description = describe_data(f"the given words, in {vectors.model_info['id']}", expressions)
    return build_result("words", description, parts=tables, notes=notes, libraries=())

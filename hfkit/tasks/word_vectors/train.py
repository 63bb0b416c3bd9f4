"""Skip-gram word vectors with negative sampling, through gensim."""

from collections import Counter
from itertools import chain
from sys import intern
from typing import Any

from hfkit import progress, results
from hfkit.data.language import split_words
from hfkit.data.texts import TextCollection
from hfkit.errors import InputError
from hfkit.evaluation.builder import build_result
from hfkit.files import write_atomically
from hfkit.inference.static_embeddings import VECTORS_FILE
from hfkit.results import Result, Table
from hfkit.training.run_directory import (
    RunDirectory,
    finalize_run,
    lock_run_directory,
    remove_model,
)

_WORD_BUDGET = 5_000_000  # over all epochs, for a small corpus
_MAX_SENTENCE_LENGTH = 10_000  # words; gensim truncates a longer sentence
_EXAMPLE_COUNT = 8
_GENSIM_NAMES = {"width": "vector_size", "context": "window"}


def train_word_vectors(
    corpus: TextCollection,
    run: RunDirectory,
    *,
    width: int,
    context: int,
    negative: int,
    min_count: int | None,
    epochs: int | None,
    workers: int,
    limit: int | None,
    seed: int,
) -> Result:
    """Train on the first `limit` texts, and save the vectors in `run` in word2vec's text format.

    A `min_count` or `epochs` of None depends on the corpus size. The result lists the nearest
    neighbors of a few words.
    """
    documents = (list(map(intern, split_words(document))) for document in corpus.texts[:limit])
    sentences = [
        words[start : start + _MAX_SENTENCE_LENGTH]
        for words in documents
        for start in range(0, len(words), _MAX_SENTENCE_LENGTH)
    ]
    word_counts = Counter(chain.from_iterable(sentences))
    total_count = max(1, word_counts.total())
    settings = {
        "width": width,
        "context": context,
        "negative": negative,
        "min_count": (5 if total_count > 100_000 else 2) if min_count is None else min_count,
        "epochs": min(50, max(5, round(_WORD_BUDGET / total_count))) if epochs is None else epochs,
        "workers": workers,
    }
    for name, value in settings.items():
        if value < 1:
            raise InputError(f"--{name.replace('_', '-')} must be at least 1, not {value}.")
    vocabulary_counts = [count for count in word_counts.values() if count >= settings["min_count"]]
    if len(vocabulary_counts) < 2:
        raise InputError(
            f"Too few words of {corpus.name} occur {settings['min_count']} times. "
            "Give more text, or lower --min-count."
        )
    if max(map(len, sentences)) < 2:
        raise InputError(f"{corpus.name} has one word per line. Word vectors need running text.")
    data_info = results.describe_data(corpus.name, corpus.texts[:limit])

    with lock_run_directory(run, {"task": "words", "data": data_info, "seed": seed, **settings}):
        vectors = _train_skip_gram(sentences, settings, seed)
        remove_model(run)
        with write_atomically(run.path / VECTORS_FILE) as temporary_path:
            vectors.save_word2vec_format(str(temporary_path))
        # The most frequent words are function words, whose neighbors are uninformative.
        first_index = min(100, len(vocabulary_counts) // 4)
        example_words = vectors.index_to_key[first_index::25][:_EXAMPLE_COUNT]
        rows = [
            [word, ", ".join(neighbor for neighbor, _ in vectors.most_similar(word, topn=6))]
            for word in example_words
        ]
        summary = (
            f"{len(vocabulary_counts):,} words, which cover "
            f"{sum(vocabulary_counts) / total_count:.0%} of the {total_count:,} in the text."
        )
        signature = results.format_signature(None, {"skip-gram": True, **settings, "seed": seed})
        table = Table("Some nearest neighbours", ["text", "neighbours"], rows)
        notes = [*corpus.notes, summary, signature]
        result = build_result("words", data_info, parts=[table], notes=notes, libraries=["gensim"])
        model_card = (
            f"# {run.path.resolve().name}\n\n"
            f"`{VECTORS_FILE}` is in word2vec's text format: {summary}\n\n`{signature}`\n"
        )
        finalize_run(run, result, model_card, [summary, signature])
    progress.log_info(f"Saved the vectors. Try: hfkit words --model {run.path} {example_words[0]}")
    return result


def _train_skip_gram(sentences: list[list[str]], settings: dict[str, int], seed: int) -> Any:
    from gensim.models import Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec

    with progress.show_progress_bar("Training", settings["epochs"]) as advance:
        callback = CallbackAny2Vec()
        callback.on_epoch_end = lambda _: advance(1)
        kwargs = {_GENSIM_NAMES.get(name, name): value for name, value in settings.items()}
        return Word2Vec(sentences, sg=1, seed=seed, callbacks=[callback], **kwargs).wv

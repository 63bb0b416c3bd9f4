"""The lexical, static and contrastive sentence embedding methods. Imports torch lazily."""

import time
from pathlib import PurePath
from typing import Any

from hfkit.data.columns import normalize_name
from hfkit.data.language import split_words
from hfkit.inference import static_embeddings
from hfkit.options import ModelOptions
from hfkit.progress import pluralize
from hfkit.tasks.similarity.scoring import SentenceVectors


def format_system_name(method: str, model_info: dict[str, Any]) -> str:
    """Return the method and the last component of the model's id, as in "mean: bert-base"."""
    return f"{method}: {PurePath(model_info['id']).name}"


def compute_lexical_vectors(method: str, texts: list[str]) -> SentenceVectors:
    """Return sparse vectors: binary bags of words for the method "overlap", and else TF-IDF."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

    def tokenize(text: str) -> list[str]:
        return split_words(normalize_name(text)) or [text]

    start_time = time.perf_counter()
    if method == "overlap":
        matrix = CountVectorizer(analyzer=tokenize, binary=True).fit_transform(texts)
        settings = {"method": method, "measure": "jaccard"}
    else:
        matrix = TfidfVectorizer(analyzer=tokenize).fit_transform(texts)
        settings = {"method": method, "fitted_on": describe_fitting_data(texts)}
    return SentenceVectors(method, matrix, None, settings, 0, time.perf_counter() - start_time)


def describe_fitting_data(texts: list[str]) -> str:
    """Return the `fitted_on` setting of an unsupervised method that is fitted on the test set."""
    return f"the {len(texts):,} tested sentences, without their scores"


def compute_static_vectors(source: Any, texts: list[str], options: ModelOptions) -> SentenceVectors:
    """Average the static embeddings of `source`, a word vector file or a model, over each text."""
    embeddings = static_embeddings.load_static_embeddings(source, options, texts)
    start_time = time.perf_counter()
    matrix, unknown_count = static_embeddings.compute_mean_vectors(embeddings, texts)
    seconds = time.perf_counter() - start_time
    name, notes = format_system_name("static", embeddings.model_info), []
    if unknown_count:
        notes.append(
            f"All words of {pluralize(unknown_count, 'sentence')} are out of vocabulary for "
            f"{name}; their similarity is 0."
        )
    settings = {"method": "static"}
    return SentenceVectors(
        name, matrix, embeddings.model_info, settings, embeddings.parameters, seconds, notes
    )


def compute_contrastive_vectors(
    model: Any, texts: list[str], options: ModelOptions
) -> SentenceVectors:
    """Load a sentence-transformers model and embed `texts` with its default prompt."""
    from hfkit.inference.embedder import build_embedder, embed_texts

    embedder = build_embedder(model, options)
    start_time, prompt = time.perf_counter(), embedder.prompts[None]
    embeddings, truncated_count = embed_texts(embedder, texts, prompt)
    return SentenceVectors(
        format_system_name("contrastive", embedder.model_info),
        embeddings,
        embedder.model_info,
        {"method": "contrastive"}
        | embedder.get_settings(prompt)
        | embedder.get_precision_settings(),
        sum(parameter.numel() for parameter in embedder.model.parameters()),
        time.perf_counter() - start_time,
        embedder.describe_truncation(truncated_count),
    )

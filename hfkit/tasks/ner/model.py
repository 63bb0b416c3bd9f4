"""Inference with a token classifier. Each word gets the tag of its first subword."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from hfkit.engine.loading.checkpoints import HEADS
from hfkit.engine.tokenization import get_special_token_affixes, tokenize
from hfkit.errors import InputError
from hfkit.inference.predictor import Predictions, Predictor
from hfkit.inference.task_model import (
    Inputs,
    TaskModel,
    Texts,
    compute_token_logits,
    describe_windows,
    load_task_model,
    map_rows,
)
from hfkit.inference.windows import build_overlapping_ranges
from hfkit.options import ModelOptions
from hfkit.tasks.ner.spans import WORD
from hfkit.tasks.ner.tags import OUTSIDE, decode_entities


@dataclass(frozen=True)
class WindowedSentence:
    """A tokenized sentence, split into overlapping windows of model inputs."""

    windows: list[Inputs]
    token_ranges: list[range]  # the sentence's tokens in each window
    prefix_length: int  # the number of special tokens before them
    word_ids: np.ndarray  # [tokens] the word index of each token
    words: int  # the word count

    @property
    def is_first_subword(self) -> np.ndarray:
        """[tokens] whether each token starts its word."""
        return np.diff(self.word_ids, prepend=-1) > 0


@dataclass(frozen=True)
class TagPrediction:
    """The predicted tag of each word of a sentence."""

    tags: list[str]
    confidence: list[float]  # each tag's probability
    window_count: int


def load_token_classifier(model: Any, options: ModelOptions) -> TaskModel:
    """Load a checkpoint, or wrap a loaded model, that has a token classification head."""
    return load_task_model(model, HEADS["entities"], options)


def encode_sentences(
    tokenizer: Any, sentences: Sequence[Texts], max_length: int
) -> list[WindowedSentence]:
    """Tokenize sequences of words into windows of `max_length` that overlap by a quarter."""
    prefix, suffix = (np.array(ids, np.int32) for ids in get_special_token_affixes(tokenizer))
    capacity, encodings = max_length - len(prefix) - len(suffix), []
    texts = [" ".join(words) for words in sentences]
    tokenized_texts = tokenize(tokenizer, texts, spans=True) if texts else []
    for words, tokens in zip(sentences, tokenized_texts, strict=True):
        assert tokens.spans is not None
        word_ends = np.cumsum([len(word) + 1 for word in words]) - 1
        # A token that starts at a space belongs to the word after it.
        word_ids = np.searchsorted(word_ends, tokens.spans[:, 0], "right").clip(max=len(words) - 1)
        token_ranges = build_overlapping_ranges(len(tokens.ids), capacity, capacity // 4)
        windows = [
            {"input_ids": np.concatenate([prefix, tokens.ids[token_range], suffix])}
            for token_range in token_ranges
        ]
        encodings.append(WindowedSentence(windows, token_ranges, len(prefix), word_ids, len(words)))
    return encodings


def decode_tags(
    encodings: Sequence[WindowedSentence], logits: Iterable[np.ndarray], labels: list[str]
) -> list[TagPrediction]:
    """Return each sentence's tags from `logits`, which has an array per window, in order.

    A token in several windows gets the logits of the one in which it is furthest from an end.
    """
    predictions, logits_iterator = [], iter(logits)
    for encoding in encodings:
        token_count = len(encoding.word_ids)
        token_logits, best_margins = np.zeros((token_count, len(labels))), np.full(token_count, -1)
        for token_range in encoding.token_ranges:
            window_logits = next(logits_iterator)[encoding.prefix_length :]
            indices = np.array(token_range)
            margins = np.minimum(indices - token_range.start, token_range.stop - 1 - indices)
            improved = np.flatnonzero(margins > best_margins[indices])
            token_logits[indices[improved]] = window_logits[improved]
            best_margins[indices[improved]] = margins[improved]
        # A word without tokens keeps these defaults.
        tags, confidence = [OUTSIDE] * encoding.words, [1.0] * encoding.words
        is_first = encoding.is_first_subword
        word_probs = softmax(token_logits[is_first], 1)
        for word_id, probs in zip(encoding.word_ids[is_first], word_probs, strict=True):
            tags[word_id], confidence[word_id] = labels[probs.argmax()], float(probs.max())
        predictions.append(TagPrediction(tags, confidence, len(encoding.windows)))
    return predictions


def predict_tags(model: TaskModel, sentences: Iterable[Texts]) -> Iterator[TagPrediction]:
    """Lazily predict the tags of each sequence of words in `sentences`."""
    return map_rows(model, partial(_predict_chunk, model), sentences)


def find_entities(model: TaskModel, texts: Sequence[str]) -> Iterator[tuple[list[Any], int]]:
    """Yield each text's entities, with character offsets, and its window count."""
    sentences = (tuple(WORD.findall(text)) for text in texts)
    for text, prediction in zip(texts, predict_tags(model, sentences), strict=True):
        word_spans, entities = [word.span() for word in WORD.finditer(text)], []
        for start_word, end_word, label in decode_entities(prediction.tags):
            start, end = word_spans[start_word][0], word_spans[end_word - 1][1]
            score = round(float(np.mean(prediction.confidence[start_word:end_word])), 6)
            entities.append(
                {
                    "text": text[start:end],
                    "label": label,
                    "start": start,
                    "end": end,
                    "score": score,
                }
            )
        yield entities, prediction.window_count


def _predict_chunk(model: TaskModel, sentences: list[Texts]) -> list[TagPrediction]:
    encodings = encode_sentences(model.tokenizer, sentences, model.max_length)
    windows = [window for encoding in encodings for window in encoding.windows]
    return decode_tags(encodings, compute_token_logits(model.runner, windows), model.labels)


def build_predictor(model: Any, options: ModelOptions, column_count: int) -> Predictor:
    """Load a token classifier that adds the column `entities`."""
    if column_count != 1:
        raise InputError(
            "Named entity recognition takes single texts, not pairs. Name one column with --text."
        )
    token_classifier = load_token_classifier(model, options)

    def predict(rows: list[Texts]) -> Predictions:
        for entities, window_count in find_entities(token_classifier, [text for [text] in rows]):
            yield [entities], describe_windows(window_count)

    return Predictor(["entities"], predict)

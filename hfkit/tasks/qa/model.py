"""Inference with an extractive question answering model."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from hfkit.engine.loading.checkpoints import HEADS
from hfkit.engine.tokenization import build_pair_encoder, tokenize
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

HEAD = HEADS["answers"]
# In tokens, as in BERT's SQuAD script, with which most QA models were trained.
MAX_LENGTH, MAX_ANSWER_LENGTH = 384, 30
_TRUNCATION_WARNING = "Truncated the question of {} to half of the maximum sequence length."
# Only its name shows that a Hub model was trained with unanswerable questions.
_SQUAD_V2_NAME = re.compile(r"(?i)squad[-_]?v?2")


@dataclass(frozen=True)
class QaDecodingConfig:
    """The field names are stored as keys in config.json and in a result's settings."""

    window: int  # the maximum sequence length
    longest: int  # the maximum answer length in tokens
    abstain: bool  # whether the empty answer can be predicted


@dataclass(frozen=True)
class WindowedQuestion:
    """A tokenized question, paired with each overlapping window of its passage."""

    passage: str
    windows: list[Inputs]
    token_ranges: list[range]  # the passage's tokens in each window
    prefix_length: int  # the number of tokens before them
    spans: np.ndarray  # [tokens, 2] character offsets in the passage
    is_question_truncated: bool  # whether the question was truncated to half of the window


@dataclass(frozen=True)
class AnswerSpan:
    """A predicted answer and its character offsets in the passage."""

    text: str  # empty if the model abstains
    start: int | None
    end: int | None
    score: float  # the product of the start and end probabilities
    window_count: int
    warnings: list[str]  # templates for `summarize_warnings`


def load_qa_model(
    model: Any, options: ModelOptions, abstain: bool | None = None
) -> tuple[TaskModel, QaDecodingConfig]:
    """Return the model and its decoding config: the one saved by training, or the defaults.

    `abstain` overrides the config's value unless it is None.
    """
    task_model = load_task_model(model, HEAD, options)
    is_squad_v2 = bool(_SQUAD_V2_NAME.search(task_model.runner.loaded.name))
    config = QaDecodingConfig(
        min(MAX_LENGTH, task_model.max_length), MAX_ANSWER_LENGTH, is_squad_v2
    )
    config = replace(config, **task_model.training_info.get("rules", {}))
    return task_model, config if abstain is None else replace(config, abstain=abstain)


def encode_questions(
    tokenizer: Any, pairs: Sequence[Texts], max_length: int
) -> list[WindowedQuestion]:
    """Tokenize (question, passage) pairs into windows of `max_length` that overlap by a third."""
    if not pairs:
        return []
    encode_pair, encodings = build_pair_encoder(tokenizer), []
    questions = tokenize(tokenizer, [question.strip() for question, _ in pairs])
    passages = list(dict.fromkeys(passage for _, passage in pairs))
    passage_tokens = dict(zip(passages, tokenize(tokenizer, passages, spans=True), strict=True))
    for (_, passage), question in zip(pairs, questions, strict=True):
        tokens = passage_tokens[passage]
        assert tokens.spans is not None
        question_ids = question.ids[: max_length // 2]
        empty_window, prefix_length = encode_pair(question_ids, tokens.ids[:0])
        capacity = max_length - len(empty_window["input_ids"])
        ranges = build_overlapping_ranges(len(tokens.ids), capacity, max_length // 3)
        windows = [encode_pair(question_ids, tokens.ids[token_range])[0] for token_range in ranges]
        is_truncated = len(question_ids) < len(question.ids)
        encodings.append(
            WindowedQuestion(passage, windows, ranges, prefix_length, tokens.spans, is_truncated)
        )
    return encodings


def decode_answers(
    encodings: Sequence[WindowedQuestion], logits: Iterable[np.ndarray], config: QaDecodingConfig
) -> list[AnswerSpan]:
    """Return each question's best span from `logits`, which has an array per window, in order."""
    logits_iterator = iter(logits)
    return [_decode_answer(encoding, logits_iterator, config) for encoding in encodings]


def _decode_answer(
    encoding: WindowedQuestion, logits: Iterator[np.ndarray], config: QaDecodingConfig
) -> AnswerSpan:
    candidates, null_scores, window_count = [], [], len(encoding.token_ranges)
    warnings = describe_windows(window_count)
    if encoding.is_question_truncated:
        warnings = [*warnings, _TRUNCATION_WARNING]
    for token_range in encoding.token_ranges:
        window_logits = next(logits)  # [tokens, 2]; position 0 represents the null answer
        passage_logits = window_logits[encoding.prefix_length :][: len(token_range)]
        end_logits = np.append(passage_logits[:, 1], np.full(config.longest - 1, -np.inf))
        # [start, length - 1]
        span_logits = passage_logits[:, :1] + sliding_window_view(end_logits, config.longest)
        first, offset = np.unravel_index(span_logits.argmax(), span_logits.shape)
        probs = softmax(np.vstack([passage_logits, window_logits[:1]]), 0)
        score = probs[first, 0] * probs[first + offset, 1]
        candidates.append(
            (span_logits.max(), token_range[first], token_range[first + offset], score)
        )
        null_scores.append((window_logits[0].sum(), probs[-1].prod()))
    # Most windows do not contain the answer, so the passage's null score is their minimum.
    if not candidates or (config.abstain and min(null_scores)[0] > max(candidates)[0]):
        null_probability = min(null_scores)[1] if null_scores else 1
        return AnswerSpan("", None, None, float(null_probability), window_count, warnings)
    _, first, last, score = max(candidates)
    text = encoding.passage[encoding.spans[first, 0] : encoding.spans[last, 1]]
    start, text = int(encoding.spans[last, 1]) - len(text.lstrip()), text.strip()
    return AnswerSpan(text, start, start + len(text), float(score), window_count, warnings)


def answer_questions(
    model: TaskModel, config: QaDecodingConfig, pairs: Iterable[Texts]
) -> Iterator[AnswerSpan]:
    """Lazily predict the answer to each (question, passage) pair."""
    return map_rows(model, partial(_predict_chunk, model, config), pairs)


def _predict_chunk(
    model: TaskModel, config: QaDecodingConfig, pairs: list[Texts]
) -> list[AnswerSpan]:
    encodings = encode_questions(model.tokenizer, pairs, config.window)
    windows = [window for encoding in encodings for window in encoding.windows]
    return decode_answers(encodings, compute_token_logits(model.runner, windows), config)


def build_predictor(
    model: Any, options: ModelOptions, column_count: int, abstain: bool | None = None
) -> Predictor:
    """Load a question answering model that adds the answer, its character offsets and its score."""
    qa_model, decoding = load_qa_model(model, options, abstain)

    def predict(rows: list[Texts]) -> Predictions:
        for span in answer_questions(qa_model, decoding, rows):
            yield [span.text, span.start, span.end, round(span.score, 6)], span.warnings

    return Predictor(["answer", "start", "end", "score"], predict)

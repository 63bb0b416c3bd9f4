"""BERTScore's greedy matching of token embeddings by cosine similarity."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np
import torch

from hfkit import progress
from hfkit.engine import packing
from hfkit.engine.architectures import get_max_length
from hfkit.engine.batching import iter_groups
from hfkit.engine.encoder import compute_token_states, load_encoder, truncate_layers
from hfkit.engine.precision import SCORE_BOUND, select_precision
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import get_special_token_affixes, tokenize
from hfkit.engine.transfer import copy_to_device
from hfkit.errors import InputError
from hfkit.metrics.base import Corpus, MetricOptions, MetricScores
from hfkit.metrics.bertscore import published
from hfkit.results import Figure, Table, format_signature

_CPU_GROUP_CHARACTERS = 60_000  # characters whose vectors are held at once
_GPU_GROUP_CHARACTERS = 400_000
_CPU_MATCH_TOKENS = 1024  # padded tokens on each side of a batched matmul
_GPU_MATCH_TOKENS = 16_384
_SIMILARITY_ROWS = 2048  # of a similarity matrix held at once

Pair = tuple[str, ...]  # a hypothesis and a reference


@dataclass(frozen=True)
class TokenVectors:
    """The tokens of several texts, concatenated. Special tokens are included."""

    text_indices: dict[str, int]
    offsets: np.ndarray  # [texts + 1]
    ids: np.ndarray  # [tokens]
    vectors: torch.Tensor  # [tokens, size], of unit length
    weights: np.ndarray  # [tokens]; a text's weights sum to 1, or to 0 if it is empty
    long_text_count: int

    def get_span(self, text: str) -> slice:
        index = self.text_indices[text]
        return slice(self.offsets[index], self.offsets[index + 1])


def compute_bertscore(
    model: Any, language: str, corpus: Corpus, options: MetricOptions, keys: list[str]
) -> MetricScores:
    """Return the precision, recall and F1 of each system's segments, under the names `keys`."""
    runner = load_encoder(model, options.model_options)
    name = runner.loaded.name
    layer, notes = _select_layer(runner, options.layer)
    baseline = published.load_baseline(name, language, layer) if options.rescale else np.zeros(3)
    truncate_layers(runner, layer)
    idf = _compute_idf(runner, list(chain(*corpus.references))) if options.idf else None

    def score_pairs(pairs: Sequence[Pair]) -> tuple[np.ndarray, int]:
        """Return [pairs, (precision, recall, F)], NaN for an empty text, and the long texts."""
        tokens = _embed_tokens(runner, set(chain(*pairs)), idf)
        return (_match_pairs(tokens, pairs) - baseline) / (1 - baseline), tokens.long_text_count

    # For each segment and system, a pair with each reference.
    segments = [
        list(product(hypotheses, references))
        for *hypotheses, references in zip(*corpus.systems, corpus.references, strict=True)
    ]
    select_precision(
        runner.precision, list(chain(*segments)),
        lambda sample: np.nan_to_num(score_pairs(sample)[0]), SCORE_BOUND,
    )  # fmt: skip
    group_characters = _CPU_GROUP_CHARACTERS
    if runner.device.type != "cpu":  # the vectors take up to 4 bytes x size for each character
        fitting_characters = runner.activation_budget_bytes // (8 * runner.model.config.hidden_size)
        group_characters = min(_GPU_GROUP_CHARACTERS, fitting_characters)
    rows, total_long_count = [], 0  # [segment][system][precision, recall, F]
    with progress.show_progress_bar(f"BERTScore with {name}", len(segments)) as advance:
        for group in iter_groups(
            segments, lambda p: sum(map(len, set(chain(*p)))), group_characters
        ):
            scores, long_text_count = score_pairs(list(chain(*group)))
            counts = packing.get_lengths(group).repeat(len(corpus.systems)) // len(corpus.systems)
            # Each value is the best over the references. An empty text scores 0.
            best = np.nan_to_num(np.fmax.reduceat(scores, packing.compute_offsets(counts)[:-1]))
            rows.append(best.reshape(len(group), len(corpus.systems), 3))
            total_long_count += long_text_count
            advance(len(group))
    by_system = np.concatenate(rows).transpose(1, 2, 0).tolist()
    values = [dict(zip(keys, columns, strict=True)) for columns in by_system]

    if total_long_count:
        notes.append(
            f"BERTScore read {progress.pluralize(total_long_count, 'long text')} in windows."
        )
    settings = {
        "layer": layer,
        "idf": options.idf,
        "rescaled": language if options.rescale else False,
    }
    settings |= runner.precision.get_settings()
    signature = f"BERTScore {format_signature(runner.loaded.model_info, settings)}"
    explanation = _build_explanation(runner, segments[0][0], idf) if options.explain else ()
    return MetricScores({"model": name, **settings}, [signature], values, notes, explanation)


def _select_layer(runner: ModelRunner, requested: int | None) -> tuple[int, list[str]]:
    name, layer_count = runner.loaded.name, runner.model.config.num_hidden_layers
    if requested is not None and not 0 <= requested <= layer_count:
        raise InputError(f"--layer must be from 0 to {layer_count} for {name}, not {requested}.")
    layer = published.get_tuned_layer(name) if requested is None else requested
    if layer is not None:
        return layer, []
    layer = math.ceil(0.75 * layer_count)  # where the tuned layers of BERT and RoBERTa lie
    return layer, [
        f"bert-score has no tuned layer for {name}, so layer {layer} of {layer_count} is used."
    ]


def _tokenize_texts(runner: ModelRunner, texts: Iterable[str]) -> list[np.ndarray]:
    tokenizer = runner.loaded.tokenizer
    # In a byte-level vocabulary a first word has another id unless a space precedes it.
    is_byte_level = tokenizer.is_fast and "ByteLevel" in str(
        tokenizer.backend_tokenizer.pre_tokenizer
    )
    prefix = " " if is_byte_level else ""
    cleaned = [text.replace("\n", " ").strip() for text in texts]
    return [t.ids for t in tokenize(tokenizer, [prefix + t if t else t for t in cleaned])]


def _compute_idf(runner: ModelRunner, references: list[str]) -> np.ndarray:
    """Return the inverse document frequency of every token id."""
    counts: Counter[int] = Counter()
    for group in iter_groups(references, len, _CPU_GROUP_CHARACTERS):
        for ids in _tokenize_texts(runner, group):
            counts.update(set(ids.tolist()))
    frequencies = np.zeros(len(runner.loaded.tokenizer))
    frequencies[list(counts)] = list(counts.values())
    return np.log((len(references) + 1) / (frequencies + 1))


@torch.inference_mode()
def _embed_tokens(runner: ModelRunner, texts: set[str], idf: np.ndarray | None) -> TokenVectors:
    """A text over the length limit is split into equal windows, where bert-score truncates it."""
    prefix, suffix = (
        np.array(ids, np.int32) for ids in get_special_token_affixes(runner.loaded.tokenizer)
    )
    capacity = get_max_length(runner.model, runner.loaded.tokenizer) - len(prefix) - len(suffix)
    ordered = sorted(texts)
    windows = [
        [ids] if len(ids) <= capacity else np.array_split(ids, math.ceil(len(ids) / capacity))
        for ids in _tokenize_texts(runner, ordered)
    ]
    sequences = [np.concatenate([prefix, ids, suffix]) for ids in chain(*windows)]
    sequences = [ids if len(ids) else np.zeros(1, np.int32) for ids in sequences]
    vectors = compute_token_states(runner, sequences)

    # Special tokens have no weight, though other tokens may match them.
    ids, lengths = np.concatenate(sequences), packing.get_lengths(sequences)
    positions = packing.compute_positions(lengths) - len(prefix)
    content_lengths = packing.get_lengths(list(chain(*windows))).repeat(lengths)
    weights = ((positions >= 0) & (positions < content_lengths)) * (
        1.0 if idf is None else idf[ids]
    )
    window_counts = packing.get_lengths(windows)
    offsets = packing.compute_offsets(lengths)[packing.compute_offsets(window_counts)]
    weights /= np.add.reduceat(weights, offsets[:-1]).clip(1e-30).repeat(np.diff(offsets))
    return TokenVectors(
        {text: index for index, text in enumerate(ordered)}, offsets, ids,
        torch.nn.functional.normalize(vectors, dim=1, out=vectors), weights,
        int((window_counts > 1).sum()),
    )  # fmt: skip


def _match_pairs(tokens: TokenVectors, pairs: Sequence[Pair]) -> np.ndarray:
    """Return [pairs, (precision, recall, F)]. A pair with an empty text gets NaN."""
    device = tokens.vectors.device
    text_indices = np.array([[tokens.text_indices[text] for text in pair] for pair in pairs])
    starts, lengths = tokens.offsets[text_indices], np.diff(tokens.offsets)[text_indices]
    max_lengths = lengths.max(1)
    order, start, results = np.argsort(-max_lengths, kind="stable"), 0, []
    token_budget = _CPU_MATCH_TOKENS if device.type == "cpu" else _GPU_MATCH_TOKENS
    while start < len(order):
        members = order[start : start + max(1, token_budget // max_lengths[order[start]])]
        start += len(members)
        vectors, weights = [], []  # of the hypotheses, then of the references
        for side_lengths, side_starts in zip(lengths[members].T, starts[members].T, strict=True):
            # Padding repeats the last token, which changes no maximum.
            indices = packing.compute_padded_indices(side_lengths, side_starts)
            is_real = np.arange(indices.shape[1]) < side_lengths[:, None]
            vectors.append(tokens.vectors[copy_to_device(indices, device)])
            padded_weights = (tokens.weights[indices] * is_real).astype(np.float32)
            weights.append(copy_to_device(padded_weights, device))
        maxima = [
            ((cosines := chunk @ vectors[1].mT).amax(2), cosines.amax(1))
            for chunk in vectors[0].split(_SIMILARITY_ROWS, dim=1)
        ]
        row_maxima, column_maxima = zip(*maxima, strict=True)
        precision = (torch.cat(row_maxima, 1) * weights[0]).sum(1)
        recall = (torch.stack(column_maxima).amax(0) * weights[1]).sum(1)
        results.append(torch.stack([precision, recall], 1))
    scores = np.empty((len(pairs), 3))
    scores[order, :2] = torch.cat(results).cpu().numpy()
    has_tokens = np.add.reduceat(tokens.weights, tokens.offsets[:-1]) > 0
    scores[~has_tokens[text_indices].all(1)] = np.nan
    scores[:, 2] = 2 * scores[:, :2].prod(1) / scores[:, :2].sum(1)
    return scores


def _build_explanation(
    runner: ModelRunner, pair: Pair, idf: np.ndarray | None
) -> list[Table | Figure]:
    tokens = _embed_tokens(runner, set(pair), idf)
    hypothesis, reference = map(tokens.get_span, pair)
    if not (tokens.weights[hypothesis].any() and tokens.weights[reference].any()):
        return []
    decode = runner.loaded.tokenizer.decode
    a, b = ([decode([i]).strip() for i in tokens.ids[s].tolist()] for s in (hypothesis, reference))
    cosines = tokens.vectors[hypothesis] @ tokens.vectors[reference].T
    cosines = cosines.cpu().double().round(decimals=3)

    def build_match_table(
        title: str, sides: list[str], span: slice, matrix: torch.Tensor, names: Any
    ) -> Table:
        rows = [
            [names[0][i], names[1][int(row.argmax())], float(row.max()), round(float(weight), 3)]
            for i, (row, weight) in enumerate(zip(matrix, tokens.weights[span], strict=True))
            if weight > 0
        ]
        return Table(title, [sides[0], f"nearest in {sides[1]}", "cosine", "weight"], rows)

    heatmap = {
        "rows": a,
        "columns": b,
        "values": cosines.tolist(),
        "x_axis": "reference",
        "y_axis": "hypothesis",
    }
    return [
        build_match_table(
            "BERTScore precision", ["hypothesis", "reference"], hypothesis, cosines, (a, b)
        ),
        build_match_table(
            "BERTScore recall", ["reference", "hypothesis"], reference, cosines.T, (b, a)
        ),
        Figure("heatmap", "BERTScore: cosines between tokens", heatmap),
    ]

"""The negative log-likelihood of every token of every text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from hfkit import progress
from hfkit.engine.batching import Batch, iter_groups, launch_batches
from hfkit.engine.distributed import map_distributed
from hfkit.engine.lm_head import has_tiled_head, score_targets
from hfkit.engine.precision import PERPLEXITY_BOUND, select_precision
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import tokenize
from hfkit.errors import HfkitError, InputError
from hfkit.inference.windows import Window

# Characters in a group of texts, and tokens in a chunk of windows. It bounds the memory.
_GROUP_SIZE = 200_000


@dataclass(frozen=True)
class ScoredText:
    text: str
    ids: np.ndarray  # [tokens]
    spans: np.ndarray | None  # [tokens, 2] in characters
    nll: np.ndarray  # [tokens] in nats; NaN where a token was not scored
    top_k_ids: np.ndarray  # [tokens, top_k] the most probable tokens at each position


TextWindow = tuple[ScoredText, Window]


def score_texts(
    runner: ModelRunner,
    texts: Iterable[str],
    windows: Callable[[np.ndarray], Iterator[Window]],
    eos_token_id: int | None = None,
    top_k: int = 0,
    spans: bool = True,
    per_token: bool = False,
) -> Iterator[ScoredText]:
    """Yield each distinct text once, in sorted order. `eos_token_id` is scored after the text.

    `per_token` says that the values of single tokens are reported, which `auto` keeps exact.
    """
    top_k = min(top_k, runner.model.config.get_text_config().vocab_size)
    distinct = sorted(set(texts))  # which also brings shared prefixes into one group

    def launch_group(
        advance: Callable[[int], None], group: list[str]
    ) -> Callable[[], list[ScoredText]]:
        scored = _allocate_scores(runner, group, eos_token_id, top_k, spans)
        text_windows = ((text, window) for text in scored for window in windows(text.ids))
        pending: list[Callable[[], None]] = []
        for chunk in iter_groups(text_windows, lambda pair: len(pair[1].ids), _GROUP_SIZE):
            while pending:  # so that memory holds the windows of two chunks at most
                pending.pop()()
            pending.append(
                launch_windows(
                    runner,
                    chunk,
                    top_k,
                    lambda finished: advance(int(sum(map(_count_characters, finished)))),
                )
            )

        def wait_for_scores() -> list[ScoredText]:
            for wait_for_windows in pending:
                wait_for_windows()
            return scored

        return wait_for_scores

    def compute_nll(sample: list[str]) -> np.ndarray:
        nll = np.concatenate([text.nll for text in launch_group(lambda _: None, sample)()])
        return nll[~np.isnan(nll)]

    bound = replace(PERPLEXITY_BOUND, limit=None) if per_token else PERPLEXITY_BOUND
    select_precision(runner.precision, distinct, compute_nll, bound)
    characters = sum(map(len, distinct)) // progress.get_world_size()
    with progress.show_progress_bar(f"Scoring with {runner.loaded.name}", characters) as advance:
        yield from map_distributed(
            partial(launch_group, advance), distinct, runner.device, _GROUP_SIZE
        )


def _allocate_scores(
    runner: ModelRunner, texts: list[str], eos_token_id: int | None, top_k: int, with_spans: bool
) -> list[ScoredText]:
    scored, suffix = [], np.array([] if eos_token_id is None else [eos_token_id], np.int32)
    for text, tokens in zip(
        texts, tokenize(runner.loaded.tokenizer, texts, with_spans), strict=True
    ):
        ids, spans = np.concatenate([tokens.ids, suffix]), tokens.spans
        if eos_token_id is not None and spans is not None:
            spans = np.vstack([spans, [len(text), len(text)]])
        top_k_ids = np.zeros((len(ids), top_k), dtype=np.int32)
        scored.append(ScoredText(text, ids, spans, np.full(len(ids), np.nan), top_k_ids))
    max_id = np.concatenate([text.ids for text in scored]).max(initial=0)
    if max_id >= runner.model.config.get_text_config().vocab_size:
        raise InputError(f"The tokenizer of {runner.loaded.name} does not match its weights.")
    return scored


def _count_characters(text_window: TextWindow) -> float:
    text, window = text_window
    return len(text.text) * len(window.target_positions) / len(text.ids)


def launch_windows(
    runner: ModelRunner,
    text_windows: Sequence[TextWindow],
    top_k: int,
    report: Callable[[list[TextWindow]], None],
) -> Callable[[], None]:
    """Score each window into its text, and `report` the windows of each finished batch.

    Returns a function that waits until the scores are written.
    """

    def score_batch(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        members = [text_windows[index] for index in batch.sequence_indices]
        rows = np.concatenate([window.output_positions for _, window in members])
        rows += batch.offsets[:-1].repeat([len(window.output_positions) for _, window in members])
        targets = np.concatenate([text.ids[window.target_positions] for text, window in members])
        return score_targets(runner, batch.inputs, batch.token_indices[rows], targets, top_k)

    def store_scores(batch: Batch, nll: np.ndarray, top_ids: np.ndarray) -> None:
        if not np.isfinite(nll).all():
            raise HfkitError(
                f"{runner.loaded.name} gave a probability that is not a number, in "
                f"{runner.precision.dtype_name}. Check the model's weights."
            )
        members, start = [text_windows[index] for index in batch.sequence_indices], 0
        for text, window in members:
            stop = start + len(window.target_positions)
            text.nll[window.target_positions] = nll[start:stop]
            if top_k:
                text.top_k_ids[window.target_positions] = top_ids[start:stop]
            start = stop
        report(members)

    # Without a tiled head, hooks select the scored rows, which is not thread-safe.
    if not has_tiled_head(runner):
        runner = replace(runner, thread_safe=False)
    return launch_batches(
        runner, [window.ids for _, window in text_windows], score_batch, store_scores
    )

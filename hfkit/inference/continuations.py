"""The log-likelihood of each continuation of a prompt, tokenized as in lm-eval."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
from scipy.special import softmax

from hfkit import progress
from hfkit.engine.distributed import map_distributed
from hfkit.engine.precision import MIN_JOB_RATIO, SCORE_BOUND, measure_precision
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import Tokens, get_special_token_affixes, tokenize
from hfkit.errors import InputError
from hfkit.inference.language_models import get_bos_token_id
from hfkit.inference.likelihood import ScoredText, launch_windows
from hfkit.inference.windows import Window

_CHUNK_CHARACTERS = 2_000_000  # tokenized in one call
_SAMPLE_QUESTION_COUNT = 24
_MIN_PROMPTS_PER_BATCH = 8  # each batch recomputes the shared prefix, so batches must be long

ContinuationRequest = tuple[str, str]  # a prompt and a continuation
# The ids of prompts that a chat template rendered. A continuation is then tokenized separately.
PromptIds = Mapping[str, np.ndarray] | None


def select_choice_precision(
    runner: ModelRunner,
    questions: Sequence[Sequence[ContinuationRequest]],
    context: int,
    prompt_ids: PromptIds = None,
) -> None:
    """Select the job's precision from the choice probabilities of a sample of `questions`.

    Each question has one request per choice. `context` is the maximum input length in tokens.
    """
    sample = questions[:: 1 + len(questions) // _SAMPLE_QUESTION_COUNT]

    def compute_probabilities() -> np.ndarray:
        outputs = _score_requests(runner, context, prompt_ids, lambda _: None, list(chain(*sample)))
        scores = (score for score, _ in outputs)
        probabilities = np.zeros((len(sample), max(map(len, sample))))
        for row, question in zip(probabilities, sample, strict=True):
            row[: len(question)] = softmax(list(islice(scores, len(question))))
        return probabilities

    if runner.precision.is_reduced or len(questions) >= MIN_JOB_RATIO * _SAMPLE_QUESTION_COUNT:
        measure_precision(runner.precision, compute_probabilities, SCORE_BOUND)


def compute_log_likelihoods(
    runner: ModelRunner,
    requests: Sequence[ContinuationRequest],
    context: int,
    prompt_ids: PromptIds = None,
) -> list[tuple[float, bool]]:
    """Return each log-likelihood in nats, and whether its prompt was truncated to `context`."""
    # Sorting brings shared prefixes together. Continuations of an empty prompt share no token.
    unique_requests = sorted(set(requests))
    groups = [
        (prompt, *(continuation for _, continuation in group))
        for (prompt, _), group in groupby(
            unique_requests, lambda request: (request[0], "") if request[0] else request
        )
    ]
    description = f"Scoring with {runner.loaded.name}"
    with progress.show_progress_bar(description, len(unique_requests)) as advance:
        score_groups = partial(_score_groups, runner, context, prompt_ids, advance)
        group_scores = map_distributed(score_groups, groups, runner.device, _CHUNK_CHARACTERS)
        scores = dict(zip(unique_requests, chain.from_iterable(group_scores), strict=True))
    return [scores[request] for request in requests]


def _score_groups(
    runner: ModelRunner,
    context: int,
    prompt_ids: PromptIds,
    advance: Callable[[int], None],
    groups: list[tuple[str, ...]],
) -> list[list[tuple[float, bool]]]:
    """Each group is a prompt followed by its continuations."""
    requests = [(group[0], continuation) for group in groups for continuation in group[1:]]
    scores = iter(_score_requests(runner, context, prompt_ids, advance, requests))
    return [list(islice(scores, len(group) - 1)) for group in groups]


def _count_context_tokens(
    tokenizer: Any, requests: list[ContinuationRequest], encodings: list[Tokens]
) -> dict[str, int]:
    """For each prompt, count its leading tokens that all of its requests' `encodings` retain.

    A continuation can merge with the end of its prompt. All continuations of that prompt are then
    scored from the first token that differs, so that they are conditioned on the same tokens.
    """
    prompts = list(dict.fromkeys(prompt for prompt, _ in requests))
    prefixes = {
        prompt: tokens.ids
        for prompt, tokens in zip(prompts, tokenize(tokenizer, prompts), strict=True)
    }
    for (prompt, _), encoding in zip(requests, encodings, strict=True):
        prefix = prefixes[prompt][: len(encoding.ids)]
        mismatches = np.flatnonzero(prefix != encoding.ids[: len(prefix)])
        prefixes[prompt] = prefix[: mismatches[0]] if len(mismatches) else prefix
    return {prompt: len(prefix) for prompt, prefix in prefixes.items()}


def _encode_requests(
    runner: ModelRunner, requests: list[ContinuationRequest], prompt_ids: PromptIds
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the ids of each request's context, with its special tokens, and its scored ids."""
    tokenizer, bos_token_id = runner.loaded.tokenizer, get_bos_token_id(runner)
    if prompt_ids:
        encodings = tokenize(tokenizer, [continuation for _, continuation in requests])
        for (prompt, _), tokens in zip(requests, encodings, strict=True):
            yield prompt_ids[prompt], tokens.ids
        return
    encodings = tokenize(tokenizer, [prompt + continuation for prompt, continuation in requests])
    prompt_lengths = _count_context_tokens(tokenizer, requests, encodings)
    special_prefix = get_special_token_affixes(tokenizer)[0]
    empty_prompt_prefix = [] if bos_token_id is None else [bos_token_id]
    for (prompt, _), tokens in zip(requests, encodings, strict=True):
        length = prompt_lengths[prompt]
        prefix = np.array(special_prefix if length else empty_prompt_prefix, np.int32)
        yield np.concatenate([prefix, tokens.ids[:length]]), tokens.ids[length:]


def _score_requests(
    runner: ModelRunner,
    context: int,
    prompt_ids: PromptIds,
    advance: Callable[[int], None],
    requests: list[ContinuationRequest],
) -> list[tuple[float, bool]]:
    targets, is_truncated = [], []
    # The one-token continuations of a prompt have the same input ids, and share a window.
    indices_by_input: dict[bytes, list[int]] = defaultdict(list)
    for index, (context_ids, target_ids) in enumerate(
        _encode_requests(runner, requests, prompt_ids)
    ):
        ids, continuation = np.concatenate([context_ids, target_ids]), requests[index][1]
        targets.append(target_ids)
        if not 0 < len(targets[-1]) <= min(context, len(ids) - 1):
            raise InputError(
                f"{runner.loaded.name} cannot score "
                f"{progress.quote_user_text(continuation.strip(), 50)}: it has "
                f"{len(targets[-1]):,} tokens, and needs at least one preceding token within the "
                f"context length of {context:,}."
            )
        indices_by_input[ids[-context - 1 : -1].tobytes()].append(index)
        is_truncated.append(len(ids) > context + 1)

    windows = []
    for input_bytes, indices in indices_by_input.items():
        ids = np.frombuffer(input_bytes, np.int32)
        target_ids = np.concatenate([targets[index] for index in indices])
        output_positions = np.concatenate(
            [np.arange(len(ids) - len(targets[index]), len(ids)) for index in indices]
        )
        target_count = len(target_ids)
        scored = ScoredText(
            "", target_ids, None, np.zeros(target_count), np.zeros((target_count, 0))
        )
        windows.append((scored, Window(ids, output_positions, np.arange(target_count))))
    if runner.packed:
        batch_tokens = _MIN_PROMPTS_PER_BATCH * max(len(window.ids) for _, window in windows)
        runner = replace(runner, max_batch_tokens=max(runner.max_batch_tokens, batch_tokens))
    requests_per_window = len(requests) / len(windows)
    launch_windows(
        runner, windows, 0, lambda completed: advance(round(len(completed) * requests_per_window))
    )()
    log_likelihoods = {}
    for (scored, _), indices in zip(windows, indices_by_input.values(), strict=True):
        boundaries = np.cumsum([len(targets[index]) for index in indices])[:-1]
        for index, nll in zip(indices, np.split(scored.nll, boundaries), strict=True):
            log_likelihoods[index] = -float(nll.sum())
    return [(log_likelihoods[index], is_truncated[index]) for index in range(len(requests))]

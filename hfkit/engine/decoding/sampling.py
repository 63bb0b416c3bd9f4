"""The state of a sequence that is being generated, and the selection of its next token."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from random import Random

import numpy as np
import torch

from hfkit.engine.beam_search import compute_top_k
from hfkit.engine.precision import NonFiniteError
from hfkit.engine.runner import ModelRunner
from hfkit.engine.transfer import copy_to_device, start_copy_to_host
from hfkit.errors import HfkitError


@dataclass(eq=False)
class Request:
    """One prompt, and the tokens generated so far."""

    index: int  # identifies it to the caller
    prompt: np.ndarray  # int32 [tokens], not empty
    max_new_tokens: int
    seed: str = ""  # of its own random numbers, so that a sample does not depend on its batch
    tokens: list[int] = field(default_factory=list)  # without the EOS token
    finish_reason: str | None = None  # "stop" or "length"

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate([self.prompt, np.array(self.tokens, np.int32)])

    @property
    def max_input_length(self) -> int:
        """The last generated token is never an input."""
        return len(self.prompt) + self.max_new_tokens - 1


@dataclass(frozen=True)
class Sampler:
    """How tokens are selected, and when a request is finished."""

    eos_token_ids: Collection[int]
    temperature: float = 0.0  # 0 is greedy decoding
    top_k: int | None = None
    top_p: float = 1.0
    suppressed_token_id: int | None = None
    should_stop: Callable[[Request], bool] = lambda _: False

    def append_tokens(
        self, runner: ModelRunner, requests: Sequence[Request], logits: torch.Tensor
    ) -> None:
        """Extend or finish each request from its row of `logits`, which are overwritten.

        This is the only host synchronization of a step. Raises NonFiniteError after an overflow.
        """
        if self.suppressed_token_id is not None:
            logits[:, self.suppressed_token_id] = -torch.inf
        maxima, tokens = compute_top_k(logits, 1)
        if self.temperature:
            draws = [Random(f"{r.seed}:{len(r.tokens)}").random() for r in requests]
            uniforms = copy_to_device(np.array(draws, np.float32), logits.device)
            tokens = self._sample_tokens(logits.sub_(maxima), uniforms)
        *checksums, host_tokens = start_copy_to_host(
            maxima.sum(), runner.precision.pop_checksum(), tokens[:, 0]
        )()
        if not np.isfinite(checksums).all():
            if runner.precision.is_reduced:
                raise NonFiniteError
            raise HfkitError(f"{runner.loaded.name} gave non-finite logits. Check its weights.")
        for request, token in zip(requests, host_tokens.tolist(), strict=True):
            if token in self.eos_token_ids:
                request.finish_reason = "stop"
                continue
            request.tokens.append(token)
            if self.should_stop(request):
                request.finish_reason = "stop"
            elif len(request.tokens) == request.max_new_tokens:
                request.finish_reason = "length"

    def _sample_tokens(self, logits: torch.Tensor, uniforms: torch.Tensor) -> torch.Tensor:
        """Invert the cumulative distribution of each row, whose maximum logit is 0."""
        weights = logits.div_(max(self.temperature, 1e-30)).exp_()
        if self.top_k or self.top_p < 1:
            if self.top_k:
                candidates = compute_top_k(weights, min(self.top_k, weights.shape[1]))[0]
            elif weights.is_cpu:  # NumPy's SIMD sort is about 20 times as fast as torch's
                candidates = torch.from_numpy(np.sort(weights.numpy())).flip(1)
            else:
                candidates = weights.sort(descending=True).values
            last_kept = _search_cumulative(candidates, self.top_p)
            weights *= weights >= candidates.gather(1, last_kept)
        return _search_cumulative(weights, uniforms[:, None].clamp(min=1e-30))


def _search_cumulative(weights: torch.Tensor, fractions: torch.Tensor | float) -> torch.Tensor:
    """Return the first column at which each row's sum reaches its fraction, as [rows, 1]."""
    sums = weights.cumsum(1)
    return torch.searchsorted(sums, sums[:, -1:] * fractions).clamp_(max=weights.shape[1] - 1)

"""The matmul dtype of a job, selected by measuring its error against float32.

The residual stream, normalisation, pooling, log-softmax and sums are float32 in every mode.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident
from typing import Any, TypeVar

import numpy as np
import torch

from hfkit import progress
from hfkit.engine.linear import matmul
from hfkit.errors import HfkitError

FLOAT32, INT8 = "float32", "int8"
DTYPES = {name: getattr(torch, name) for name in ("float16", "bfloat16", FLOAT32, INT8)}
SAMPLE_CHARACTERS = 4000
MIN_JOB_RATIO = 8  # of job size to sample size; a smaller job does not amortize the sample
_SAMPLE_TEXT_CHARACTERS = 1000  # of each text, unless there are too few texts for a sample

Row = TypeVar("Row", bound=str | tuple[str, ...])
T = TypeVar("T")


@dataclass(frozen=True)
class ErrorBound:
    """The error of one type of output, and the largest mean errors that `auto` and int8 accept."""

    compute_errors: Callable[[Any, Any], np.ndarray]  # (reduced, float32) -> an error per item
    limit: float | None  # None keeps `auto` in float32
    int8_limit: float | None = None  # None records the error, and accepts any
    int8_sample_characters: int = SAMPLE_CHARACTERS


def _compute_cosine_distances(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    actual, expected = actual.astype(float), expected.astype(float)
    norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    return (norms - (actual * expected).sum(1)) / np.maximum(norms, 1e-30)


def _compute_max_differences(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.abs(actual - expected).max(1)


def _compute_standardized_differences(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return _compute_max_differences(actual, expected) / (expected.std() or 1)


# The mean difference in token NLL is the relative change in perplexity.
PERPLEXITY_BOUND = ErrorBound(np.subtract, 1e-3, 0.02)
# Cosine distances vary little between rows, so a smaller sample estimates their mean.
EMBEDDING_BOUND = ErrorBound(_compute_cosine_distances, 1e-4, 0.005, SAMPLE_CHARACTERS // 4)
SCORE_BOUND = ErrorBound(_compute_max_differences, 1e-3, 0.005)  # [rows, scores] from 0 to 1
# Noise of 0.05 standard deviations lowers a correlation by 0.002.
REGRESSION_BOUND = ErrorBound(_compute_standardized_differences, 1e-3, 0.05)
PER_TOKEN_BOUND = ErrorBound(_compute_max_differences, None, 0.005)


class NonFiniteError(Exception):
    """A forward pass in a reduced precision produced inf or NaN."""


class Int8BoundError(HfkitError):
    """The mean `error` of int8 on a sample exceeds `limit`."""

    def __init__(self, error: float, standard_error: float, limit: float) -> None:
        super().__init__(
            f"--precision int8 is too inaccurate for this model and input: its error on a sample "
            f"is {error:.2g}, and the bound is {limit:g}. Use --precision auto."
        )
        self.error, self.is_significant = error, error - 2 * standard_error > limit


@dataclass
class PrecisionPolicy:
    """The precision of one job. Every call of a public function starts with a new policy."""

    requested: str  # a value of --precision
    fast_dtypes: tuple[str, ...] = ()  # the device's native half dtypes, most accurate first
    dtype_name: str = field(init=False)
    overflowed: list[str] = field(init=False, default_factory=list)  # dtypes left during the job
    error: float | None = field(init=False, default=None)
    is_selected: bool = field(init=False, default=False)
    # By thread, the sums of unchecked outputs. They stay on the device, without a sync.
    checksums: dict[int, list[torch.Tensor]] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.dtype_name = FLOAT32 if self.requested == "auto" else self.requested

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES.get(self.dtype_name, torch.float32)

    @property
    def is_reduced(self) -> bool:
        return self.dtype != torch.float32

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that a signature and a result record."""
        settings = {"precision": "+".join([*self.overflowed, self.dtype_name])}
        if self.error is None:
            return settings
        return settings | {"precision_error": float(f"{self.error:.1e}")}

    def record_output(self, output: torch.Tensor) -> None:
        if self.is_reduced:
            self.checksums.setdefault(get_ident(), []).append(output.sum(dtype=torch.float32))

    def pop_checksum(self) -> torch.Tensor:
        """Return a scalar that is finite if every output that this thread recorded was."""
        checksums = self.checksums.pop(get_ident(), None)
        return torch.stack(checksums).sum() if checksums else torch.zeros(())

    def handle_overflow(self, dtype_name: str) -> None:
        """Continue in a dtype with a wider range, unless the job has left `dtype_name` already."""
        if dtype_name != self.dtype_name:
            return
        # The error of bfloat16 was not measured, so `auto` cannot move to it.
        use_bfloat16 = self.requested == dtype_name == "float16" and "bfloat16" in self.fast_dtypes
        self.overflowed.append(dtype_name)
        self.dtype_name = "bfloat16" if use_bfloat16 else FLOAT32
        if self.requested != "auto" or self.error is not None:  # else `auto` is still selecting
            progress.warn_once(
                f"The model overflowed in {dtype_name}, so the job continued in {self.dtype_name}."
            )


def get_fast_dtypes(device: torch.device) -> tuple[str, ...]:
    """Return the half dtypes in which the device multiplies matrices faster than in float32."""
    if device.type == "cuda":
        major_version = torch.cuda.get_device_capability(device)[0]
        if major_version >= 7:
            return ("float16", "bfloat16") if major_version >= 8 else ("float16",)
    if device.type == "cpu" and matmul.has_native_bfloat16():
        return ("bfloat16",)
    return ()


def call_with_fallback(policy: PrecisionPolicy, function: Callable[[], T]) -> T:
    """Call `function`, and again in a wider dtype for as long as it raises NonFiniteError."""
    while True:
        dtype_name = policy.dtype_name
        try:
            return function()
        except NonFiniteError:
            policy.handle_overflow(dtype_name)


def select_precision(
    policy: PrecisionPolicy,
    rows: Sequence[Row],
    compute_outputs: Callable[[list[Row]], Any],
    bound: ErrorBound,
) -> None:
    """Call `measure_precision` on a sample of `rows`. `auto` keeps a small job in float32.

    If int8 exceeds `bound`, a job of at most SAMPLE_CHARACTERS runs in float32, and an excess that
    could be sampling noise is measured again on a larger sample.
    """
    if policy.is_selected or not rows or not (policy.is_reduced or policy.fast_dtypes):
        return
    job_characters = sum(map(count_characters, rows))
    is_int8 = policy.dtype_name == INT8
    sample_characters = bound.int8_sample_characters if is_int8 else SAMPLE_CHARACTERS
    try:
        if policy.is_reduced or job_characters >= MIN_JOB_RATIO * SAMPLE_CHARACTERS:
            sample = sample_rows(rows, sample_characters)
            measure_precision(policy, partial(compute_outputs, sample), bound)
    except Int8BoundError as failure:
        if job_characters <= SAMPLE_CHARACTERS:
            policy.dtype_name = FLOAT32
            progress.warn_once(
                f"The int8 error of {failure.error:.2g} exceeds the bound of {bound.int8_limit}, "
                "so this small input ran in float32."
            )
        elif failure.is_significant:
            raise
        else:
            sample = sample_rows(rows, MIN_JOB_RATIO * sample_characters)
            measure_precision(policy, partial(compute_outputs, sample), bound)
    policy.is_selected = True


def measure_precision(
    policy: PrecisionPolicy, compute_outputs: Callable[[], Any], bound: ErrorBound
) -> None:
    """Set the job's dtype and its error, by comparing `compute_outputs()` across dtypes.

    `auto` takes the first fast dtype within `bound`. An explicit half dtype is kept whatever its
    error, unless it overflows, and int8 raises Int8BoundError outside `bound`. Only the first
    successful call on a policy has an effect. The number of calls of `compute_outputs` can differ
    between processes, so it must not use a collective operation.
    """
    is_auto = policy.requested == "auto"
    if policy.is_selected or not (
        policy.is_reduced or (is_auto and policy.fast_dtypes and bound.limit)
    ):
        return
    dtype_names = policy.fast_dtypes if is_auto else [policy.dtype_name]
    policy.is_selected, policy.dtype_name = True, FLOAT32
    expected = compute_outputs()
    for dtype_name in dtype_names:
        policy.dtype_name = dtype_name
        errors = bound.compute_errors(compute_outputs(), expected)
        policy.overflowed.clear()  # the sample's outputs are not part of the result
        if not (policy.is_reduced and len(errors)):
            continue
        error = abs(float(errors.mean()))
        standard_error = float(errors.std()) / len(errors) ** 0.5
        if dtype_name == INT8 and bound.int8_limit and error > bound.int8_limit:
            policy.is_selected = False
            raise Int8BoundError(error, standard_error, bound.int8_limit)
        # Two standard errors keep an unrepresentative sample from admitting a dtype.
        if not is_auto or error + 2 * standard_error <= (bound.limit or 0):
            policy.error = error
            progress.log_info(f"Computing in {policy.dtype_name}: error {error:.1e} on a sample.")
            return
    if is_auto:
        policy.dtype_name = FLOAT32


def count_characters(row: str | tuple[str, ...]) -> int:
    return len(row) if isinstance(row, str) else sum(map(len, row))


def sample_rows(rows: Sequence[Row], character_count: int = SAMPLE_CHARACTERS) -> list[Row]:
    """Return evenly spaced `rows`, truncated, with about `character_count` characters in all."""
    max_characters = max(_SAMPLE_TEXT_CHARACTERS, character_count // len(rows))

    def truncate_row(row: Any) -> Any:
        if isinstance(row, str):
            return row[:max_characters]
        return tuple(map(truncate_row, row))

    def select_evenly(count: int) -> list[Row]:
        indices = np.linspace(0, len(rows), min(count, len(rows)), endpoint=False, dtype=int)
        return [truncate_row(rows[index]) for index in indices]

    mean_length = float(np.mean(list(map(count_characters, select_evenly(100)))))
    return select_evenly(max(2, round(character_count / max(mean_length, 10))))

"""Selecting the decoding path of a model, and continuing after an overflow."""

from collections.abc import Iterator, Sequence

from hfkit.engine.decoding.continuous import ContinuousBatch
from hfkit.engine.decoding.padded import iter_padded_batches
from hfkit.engine.decoding.sampling import Request, Sampler
from hfkit.engine.precision import NonFiniteError
from hfkit.engine.runner import ModelRunner


def decode_requests(
    runner: ModelRunner, requests: Sequence[Request], sampler: Sampler
) -> Iterator[Request]:
    """Generate the tokens of `requests` with `sampler`, and yield them as they finish."""
    pending = dict.fromkeys(requests)
    while pending:
        dtype_name, unfinished = runner.precision.dtype_name, list(pending)
        try:
            for request in (
                ContinuousBatch(runner, unfinished, sampler).iter_finished()
                if runner.packed
                else iter_padded_batches(runner, unfinished, sampler)
            ):
                del pending[request]
                yield request
        except NonFiniteError:  # the tokens so far become part of the prompts
            runner.precision.handle_overflow(dtype_name)
            for request in [request for request in pending if request.finish_reason]:
                del pending[request]
                yield request

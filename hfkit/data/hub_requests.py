"""Retrying Hub requests, and converting their failures to hfkit's errors."""

import logging
import time
import traceback
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from typing import Any, TypeVar

from hfkit.errors import HfkitError, InputError, UnavailableError, format_first_line

CONNECT_TIMEOUT = 5  # seconds
READ_TIMEOUT = 30  # seconds
RETRY_DELAYS = (1.0, 2.0, 4.0, 8.0)  # seconds before each retry
MAX_RETRY_AFTER = 300  # seconds, the Hub's rate limit window; a longer Retry-After is a failure
_TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)

T = TypeVar("T")


class HubAccessError(UnavailableError):
    """A definite failure: there is no connection, or access is denied."""


class HubNotFoundError(InputError):
    """A definite failure: the repository or revision does not exist."""


def get_timeout() -> Any:
    """Return the httpx timeout for Hub metadata requests."""
    from huggingface_hub.utils import httpx

    return httpx.Timeout(READ_TIMEOUT, connect=CONNECT_TIMEOUT)


def call_hub(subject: str, request: Callable[[], T]) -> T:
    """Return `request()`, retrying transient failures. `subject` begins each error message."""
    for retry_count in count():
        try:
            return request()
        except HfkitError:
            raise
        except Exception as error:
            cause = find_hub_error(error)
            if cause is None and not isinstance(error, OSError):
                raise
            delay = _get_retry_delay(cause, retry_count)
            if delay is None:
                raise _convert_error(subject, cause or error) from error
            if not _is_connection_error(cause):
                logging.getLogger("hfkit").warning(
                    "%s: the Hub request failed (%s). Retrying in %.0f s.",
                    subject, _describe_error(cause or error), delay,
                )  # fmt: skip
        time.sleep(delay)
    raise AssertionError("unreachable")


def find_hub_error(error: BaseException | None) -> BaseException | None:
    """Return the Hub failure in the exception chain: huggingface_hub and datasets both wrap it."""
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    error_types = (httpx.HTTPError, errors.OfflineModeIsEnabled, errors.HFValidationError)
    while error is not None:
        # datasets probes for optional files, so a missing file is only incidental context.
        is_incidental = isinstance(error, errors.RemoteEntryNotFoundError)
        if (isinstance(error, error_types) and not is_incidental) or _is_xet_error(error):
            return error
        error = error.__cause__ or error.__context__
    return None


def _is_xet_error(error: BaseException) -> bool:
    """hf_xet raises built-in exception types, so only the traceback identifies its failures."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and frames[-1].f_code.co_name == "xet_get"


def _is_connection_error(error: BaseException | None) -> bool:
    from huggingface_hub.utils import httpx

    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)


def _get_status_code(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _get_retry_delay(error: Any, retry_count: int) -> float | None:
    """Seconds to wait before the next attempt, or None if there is no next attempt."""
    from huggingface_hub.utils import httpx

    # One retry covers a dropped DNS query without delaying a machine that is offline.
    if retry_count >= (1 if _is_connection_error(error) else len(RETRY_DELAYS)):
        return None
    if _get_status_code(error) in _TRANSIENT_STATUS_CODES:
        delay = max(RETRY_DELAYS[retry_count], parse_retry_after(error.response))
        return delay if delay <= MAX_RETRY_AFTER else None
    return RETRY_DELAYS[retry_count] if isinstance(error, httpx.TransportError) else None


def parse_retry_after(response: Any) -> float:
    """Return the delay in seconds from the Retry-After or RateLimit header, or 0."""
    from huggingface_hub.utils import parse_ratelimit_headers

    value = response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return int(value)
    if date := parsedate_tz(value):
        return max(0, mktime_tz(date) - time.time())
    rate_limit = parse_ratelimit_headers(response.headers)
    return rate_limit.reset_in_seconds if rate_limit and not rate_limit.remaining else 0


def _describe_error(error: BaseException) -> str:
    status_code = _get_status_code(error)
    return f"HTTP {status_code}" if status_code else format_first_line(error)


def _convert_error(subject: str, error: BaseException) -> HfkitError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return HubAccessError(
            f"{subject} is gated: accept its terms on its Hub page, then run `hf auth login`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return HubNotFoundError(f"{subject} does not exist: the Hub has no such revision.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return HubNotFoundError(
            f"{subject} is neither on this machine nor on the Hub. Check the name; "
            "for a private one, run `hf auth login`."
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return HubAccessError(f"{subject} is not downloaded, and HF_HUB_OFFLINE is set.")
    message = f"{subject} could not be downloaded ({_describe_error(error)})."
    if _is_xet_error(error):
        return UnavailableError(f"{message} To download without hf_xet, set HF_HUB_DISABLE_XET=1.")
    if _is_connection_error(error) or _get_status_code(error) in (401, 403, 404, 410, 451):
        return HubAccessError(message)
    return UnavailableError(f"{message} Try again later.")

"""What a local model and a server share: prompts, completions and stop strings. No torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hfkit.data.conversations import Conversation
from hfkit.data.reasoning import find_answer_start

# Values of `finish_reason`. The first two are OpenAI's.
STOP, LENGTH, PROMPT_TOO_LONG = "stop", "length", "prompt_too_long"


@dataclass(frozen=True)
class SamplingConfig:
    """The sampling options. The field names are the keys of the printed signature."""

    length: int  # the maximum number of new tokens
    temperature: float = 0.0  # 0 selects greedy decoding
    top_k: int | None = None
    top_p: float = 1.0
    seed: int = 0


@dataclass(frozen=True)
class Prompt:
    """One input in both of its forms."""

    conversation: Conversation  # for a chat template
    text: str  # for a model without one


@dataclass(frozen=True)
class Completion:
    text: str
    finish_reason: str


class Completer(Protocol):
    """A local model or a server, with the settings of one job."""

    is_chat: bool
    model_info: dict[str, Any]
    stop_strings: list[str]
    notes: list[str]

    def get_settings(self) -> dict[str, Any]:
        """Return the settings that determine the completions, for a signature."""

    def get_fingerprint(self) -> str:
        """Return a string that changes with the model's weights or with a setting."""

    def format_prompt(self, prompt: Prompt) -> str:
        """Return `prompt` as the model receives it."""

    def complete(self, prompts: Mapping[int, Prompt]) -> Iterator[tuple[int, Completion]]:
        """Yield each key of `prompts` with its completion, in any order. Keys seed the samples."""


def find_stop(text: str, stop_strings: Sequence[str]) -> int | None:
    """Return the start of the stop string that is completed first after any reasoning block.

    The result is the same for every prefix of `text` that has a stop string.
    """
    start = find_answer_start(text)
    matches = [(text.find(stop, start), len(stop)) for stop in stop_strings]
    spans = [(index + length, index) for index, length in matches if index >= 0]
    return min(spans)[1] if spans else None


def build_completion(
    text: str, finish_reason: str, stop_strings: Sequence[str], is_chat: bool
) -> Completion:
    """Cut `text` at its stop string. A chat response is also stripped."""
    if (end := find_stop(text, stop_strings)) is not None:
        text, finish_reason = text[:end], STOP
    return Completion(text.strip() if is_chat else text, finish_reason)

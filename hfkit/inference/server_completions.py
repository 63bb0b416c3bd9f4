"""Completing many prompts through an OpenAI-compatible server. Does not import torch."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any
from urllib.parse import urlsplit

from hfkit.data.reasoning import REASONING_END, REASONING_START, find_answer_start
from hfkit.errors import HfkitError, InputError
from hfkit.inference.completions import (
    PROMPT_TOO_LONG,
    STOP,
    Completion,
    Prompt,
    SamplingConfig,
    build_completion,
)
from hfkit.inference.generation_options import DEFAULT_CONCURRENCY, GenerationOptions
from hfkit.progress import truncate_text

API_KEY_VARIABLE = "OPENAI_API_KEY"
_MAX_RETRIES = 6  # the client backs off exponentially, and obeys Retry-After
_MAX_STOP_STRINGS = 4  # that the API accepts; the others apply to the response
_CONTEXT_ERROR = re.compile(r"(?i)context.(length|size|window)")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def read_api_key(base_url: str) -> str:
    """Return the environment's API key if it may be sent to `base_url`, and otherwise "".

    The key belongs to the server of OPENAI_BASE_URL, by default OpenAI's. Only that server and
    those on this machine receive it.
    """
    url = urlsplit(base_url)
    key_url = urlsplit(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com")
    if url.hostname not in _LOOPBACK_HOSTS and url[:2] != key_url[:2]:  # scheme, host and port
        return ""
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise InputError(f"{API_KEY_VARIABLE} has a character that an API key cannot have.")
    return api_key


class ServerCompleter:
    """The Completer of the model `model_name` at `options.base_url`."""

    def __init__(
        self, model_name: str, sampling: SamplingConfig, options: GenerationOptions
    ) -> None:
        try:
            import openai
        except ImportError as error:
            raise HfkitError(
                "--base-url needs the openai package. In hfkit's source directory, run: "
                "pip install '.[server]'"
            ) from error
        self._api_key = read_api_key(options.base_url or "")
        self._base_url, self._sampling = options.base_url, sampling
        self._client = openai.OpenAI(
            base_url=options.base_url, api_key=self._api_key or "none", max_retries=_MAX_RETRIES
        )
        self._concurrency = options.concurrency or DEFAULT_CONCURRENCY
        self.is_chat = options.chat is not False and not options.rendered
        self.model_info = {"id": model_name, "revision": None}
        self.stop_strings, self.notes = options.stop_strings, list[str]()

    def get_settings(self) -> dict[str, Any]:
        return {"chat_template": "server" if self.is_chat else False, "base_url": self._base_url}

    def get_fingerprint(self) -> str:
        return repr([self.model_info, self.get_settings()])

    def format_prompt(self, prompt: Prompt) -> str:
        turns = (f"{m['role']}: {m['content']}" for m in prompt.conversation.messages)
        return "\n".join(turns) if self.is_chat else prompt.text

    def complete(self, prompts: Mapping[int, Prompt]) -> Iterator[tuple[int, Completion]]:
        """After a failure, no request starts, and those in flight are yielded before it is raised.

        The workers are daemon threads, since a pool's would delay Ctrl-C until they return.
        """
        waiting, results, cancelled = iter(list(prompts)), SimpleQueue[Any](), Event()

        def run_worker() -> None:
            try:
                while not cancelled.is_set() and (index := next(waiting, None)) is not None:
                    results.put((index, self._complete_prompt(index, prompts[index])))
                results.put(None)
            except Exception as error:
                cancelled.set()
                results.put(error)

        worker_count, errors = min(self._concurrency, len(prompts)), []
        try:
            for _ in range(worker_count):
                Thread(target=run_worker, daemon=True).start()
            while worker_count:
                if isinstance(result := results.get(), tuple):
                    yield result
                else:
                    worker_count -= 1
                    errors += [result] if result else []
        finally:
            cancelled.set()
        if errors:
            raise errors[0]

    def _complete_prompt(self, index: int, prompt: Prompt) -> Completion:
        import openai

        try:
            stop = self.stop_strings[:_MAX_STOP_STRINGS]
            text, reason = self._request_within_context(index, prompt, stop)
            if self.stop_strings and reason == STOP and 0 < find_answer_start(text) == len(text):
                # The server applied a stop string to the reasoning block.
                text, reason = self._request_within_context(index, prompt, [])
        except openai.APIStatusError as error:
            advice = (
                f"Set {API_KEY_VARIABLE} to its API key, and OPENAI_BASE_URL to its URL."
                if error.status_code in (401, 403)
                else "Check --model, and that --base-url ends with the API's path, such as /v1."
                if error.status_code < 429
                else "Lower --concurrency, or check the server's log."
            )
            raise self._build_error(f"failed: {error.message}", advice) from None
        except openai.APIConnectionError as error:
            problem = f"did not respond in {_MAX_RETRIES + 1} attempts: {error.__cause__ or error}"
            raise self._build_error(problem, "Check that it is running.") from None
        except (openai.APIError, AttributeError, IndexError, TypeError, json.JSONDecodeError):
            advice = "Check that --base-url ends with the API's path, such as /v1."
            raise self._build_error("sent a response without a completion", advice) from None
        return build_completion(text, reason, self.stop_strings, self.is_chat)

    def _request_within_context(
        self, index: int, prompt: Prompt, stop: list[str]
    ) -> tuple[str, str]:
        """vLLM and OpenAI also reject a prompt that fits, if `max_tokens` more would not."""
        import openai

        for max_tokens in (self._sampling.length, None):
            try:
                return self._send_request(index, prompt, stop, max_tokens)
            except openai.BadRequestError as error:
                if not _CONTEXT_ERROR.search(error.message):
                    raise
        return "", PROMPT_TOO_LONG

    def _send_request(
        self, index: int, prompt: Prompt, stop: list[str], max_tokens: int | None
    ) -> tuple[str, str]:
        """Return the text, which starts with any separate reasoning, and the finish reason."""
        sampling, conversation = self._sampling, prompt.conversation
        keywords: dict[str, Any] = {
            "model": self.model_info["id"],
            "max_tokens": max_tokens,
            "temperature": sampling.temperature,
        }
        if stop:
            keywords["stop"] = stop
        if sampling.temperature:
            keywords |= {
                "top_p": sampling.top_p,
                "seed": (sampling.seed * 1_000_003 + index) % 2**31,
            }
            keywords["extra_body"] = {"top_k": sampling.top_k} if sampling.top_k else None
        if not self.is_chat:
            choice = self._client.completions.create(prompt=prompt.text, **keywords).choices[0]
            return choice.text or "", choice.finish_reason or STOP
        if conversation.tools:
            keywords["tools"] = conversation.tools
        keywords["messages"] = conversation.messages
        choice = self._client.chat.completions.create(**keywords).choices[0]
        message = choice.message.model_dump(warnings=False)
        text = message["content"] or ""
        if tool_calls := message.get("tool_calls"):
            text += json.dumps([call["function"] for call in tool_calls], ensure_ascii=False)
        if reasoning := message.get("reasoning_content") or message.get("reasoning"):
            text = REASONING_START + reasoning + (REASONING_END + text if text else "")
        elif REASONING_END in text and REASONING_START not in text:  # the template opened it
            text = REASONING_START + text
        return text, choice.finish_reason or STOP

    def _build_error(self, problem: str, advice: str) -> HfkitError:
        """A server can quote the API key in its error message."""
        if self._api_key:
            problem = problem.replace(self._api_key, f"${API_KEY_VARIABLE}")
        problem = truncate_text(" ".join(problem.split()), 300).rstrip(".")
        return HfkitError(f"The server at {self._base_url} {problem}. {advice}")

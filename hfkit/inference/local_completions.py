"""Completing many prompts with a model in this process."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hfkit.data.reasoning import REASONING_END, REASONING_START
from hfkit.engine.chat_template import ChatTemplate
from hfkit.engine.decoding.loop import decode_requests
from hfkit.engine.decoding.sampling import Request
from hfkit.engine.precision import PERPLEXITY_BOUND, select_precision
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import get_special_token_affixes, to_arrays, tokenize
from hfkit.inference.completions import (
    PROMPT_TOO_LONG,
    Completion,
    Prompt,
    SamplingConfig,
    build_completion,
    find_stop,
)
from hfkit.inference.generation import (
    build_sampler,
    check_causal,
    get_context_length,
    iter_chat_prompts,
)
from hfkit.inference.generation_options import GenerationOptions
from hfkit.inference.language_models import get_bos_token_id, plan_windows
from hfkit.inference.likelihood import score_texts
from hfkit.scratch.base import ScratchModel

_FINGERPRINT_VALUES = 64  # of each weight tensor


class LocalCompleter:
    """The Completer of `runner`. Without `options.chat`, a model's chat template is applied."""

    def __init__(
        self, runner: ModelRunner, sampling: SamplingConfig, options: GenerationOptions
    ) -> None:
        check_causal(runner)
        self._runner, self._sampling, self._is_rendered = runner, sampling, options.rendered
        self._tokenizer = tokenizer = runner.loaded.tokenizer
        self.model_info, self.stop_strings = runner.loaded.model_info, options.stop_strings
        self.notes: list[str] = []
        has_template = bool(tokenizer.chat_template) and not options.rendered
        self.is_chat = has_template if options.chat is None else options.chat
        self._template = ChatTemplate(tokenizer) if self.is_chat else None
        self._sampler = build_sampler(runner, sampling)
        if self.is_chat or (options.rendered and tokenizer.chat_template):
            self._stop_at_end_of_turn(ChatTemplate(tokenizer).end_of_turn_ids)
        self._hidden_ids = set(tokenizer.all_special_ids) | {
            token_id for token_id, token in tokenizer.added_tokens_decoder.items() if token.special
        }
        vocabulary = tokenizer.get_added_vocab()
        self._hidden_ids -= {vocabulary.get(REASONING_START), vocabulary.get(REASONING_END)}
        # A control token is not part of the text, so as a stop string it becomes an EOS token.
        stop_ids = self._hidden_ids & set(map(vocabulary.get, self.stop_strings))
        self._sampler = replace(
            self._sampler, eos_token_ids={*self._sampler.eos_token_ids, *stop_ids}
        )
        # SentencePiece drops the space of a leading token, so completions are decoded after this.
        self._anchor_ids = tokenize(tokenizer, ["a"])[0].ids.tolist()
        self._anchor_length = len(tokenizer.decode(self._anchor_ids))

    def get_settings(self) -> dict[str, Any]:
        chat = self._template and hashlib.sha256(self._template.source.encode()).hexdigest()[:8]
        settings = {"chat_template": chat or False, "rendered": self._is_rendered or None}
        return settings | self._runner.precision.get_settings()

    def get_fingerprint(self) -> str:
        settings = self.get_settings() | {"precision": self._runner.precision.requested}
        settings.pop("precision_error", None)
        digest = hashlib.sha256(repr([self.model_info, settings]).encode())
        for tensor in self._runner.loaded.model.parameters():  # a run directory can be retrained
            if tensor.dim() and not tensor.is_meta:
                digest.update(repr(tensor[-1].flatten()[:_FINGERPRINT_VALUES].tolist()).encode())
        return digest.hexdigest()

    def format_prompt(self, prompt: Prompt) -> str:
        return self._template.render(prompt.conversation, True) if self._template else prompt.text

    def complete(self, prompts: Mapping[int, Prompt]) -> Iterator[tuple[int, Completion]]:
        context_length, sampling = get_context_length(self._runner), self._sampling
        requests, indices_by_key = [], dict[Any, list[int]]()
        for index, ids in zip(prompts, self._encode_prompts(list(prompts.values())), strict=True):
            if len(ids) >= context_length:
                yield index, Completion("", PROMPT_TOO_LONG)
                continue
            # Greedy decoding runs equal prompts once.
            indices = indices_by_key.setdefault(
                index if sampling.temperature else ids.tobytes(), []
            )
            if not indices:
                max_new_tokens = min(sampling.length, context_length - len(ids))
                requests.append(Request(index, ids, max_new_tokens, f"{sampling.seed}:{index}"))
            indices.append(index)
        duplicates = {indices[0]: indices for indices in indices_by_key.values()}
        self._select_precision([prompts[request.index].text for request in requests])
        sampler = replace(self._sampler, should_stop=self._has_stop_string)
        for request in decode_requests(self._runner, requests, sampler):
            completion = build_completion(
                self._decode_completion(request), request.finish_reason or "", self.stop_strings,
                self.is_chat,
            )  # fmt: skip
            for index in duplicates[request.index]:
                yield index, completion

    def _stop_at_end_of_turn(self, token_ids: list[int]) -> None:
        eos_token_ids, name = set(self._sampler.eos_token_ids), self._runner.loaded.name
        if not self._tokenizer.chat_template:
            self.notes.append(f"{name} has no chat template, so its turns are User and Assistant.")
        elif token_ids and eos_token_ids.isdisjoint(token_ids):
            self.notes.append(
                f"The chat template of {name} does not end a turn with its EOS token, which is "
                "typical of a base model. If it is one, add --no-chat."
            )
        self._sampler = replace(self._sampler, eos_token_ids=eos_token_ids | set(token_ids))

    def _encode_prompts(self, prompts: Sequence[Prompt]) -> list[np.ndarray]:
        tokenizer, texts = self._tokenizer, [prompt.text for prompt in prompts]
        if not prompts:
            return []
        if self._template:
            conversations = [prompt.conversation for prompt in prompts]
            return [ids for _, ids in iter_chat_prompts(self._template, conversations)]
        if self._is_rendered:
            encoded = tokenizer(
                texts, add_special_tokens=False, split_special_tokens=False, verbose=False
            )
            return to_arrays(encoded["input_ids"])
        prefix: list[Any] = get_special_token_affixes(tokenizer)[0]
        bos_prefix = [get_bos_token_id(self._runner) or 0]
        if isinstance(self._runner.model, ScratchModel):
            prefix = bos_prefix
        return [
            np.concatenate([prefix if len(tokens.ids) else bos_prefix, tokens.ids]).astype(np.int32)
            for tokens in tokenize(tokenizer, texts)
        ]

    def _select_precision(self, texts: list[str]) -> None:
        """Measure the error on the perplexity of a sample of the prompts."""
        runner = self._runner

        def compute_nll(sample: list[str]) -> np.ndarray:
            windows = plan_windows(runner, "hfkit", None, None, True)
            scored = score_texts(runner, sample, windows, spans=False)
            nll = np.concatenate([text.nll for text in scored])
            return nll[~np.isnan(nll)]

        select_precision(runner.precision, texts, compute_nll, PERPLEXITY_BOUND)

    def _decode(self, tokens: list[int]) -> str:
        ids = self._anchor_ids + [token for token in tokens if token not in self._hidden_ids]
        return self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)[
            self._anchor_length :
        ]

    def _decode_completion(self, request: Request) -> str:
        """A reasoning block that the chat template opens gets its start tag."""
        prompt_end = self._decode(request.prompt[-8:].tolist()).rstrip()
        return REASONING_START * prompt_end.endswith(REASONING_START) + self._decode(request.tokens)

    def _has_stop_string(self, request: Request) -> bool:
        """Only a stop string in the last tokens warrants decoding the whole completion."""
        if not self.stop_strings:
            return False
        tail_length = 1 + max(len(stop.encode()) for stop in self.stop_strings)
        tail = self._decode(request.tokens[-tail_length:])
        return any(stop in tail for stop in self.stop_strings) and (
            find_stop(self._decode_completion(request), self.stop_strings) is not None
        )

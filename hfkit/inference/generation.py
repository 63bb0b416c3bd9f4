"""Generating continuations of a prompt with a causal language model."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from hfkit import progress
from hfkit.data.conversations import Conversation
from hfkit.engine.architectures import get_max_positions
from hfkit.engine.chat_template import ChatTemplate
from hfkit.engine.decoding.loop import decode_requests
from hfkit.engine.decoding.padded import run_generate
from hfkit.engine.decoding.sampling import Request, Sampler
from hfkit.engine.precision import call_with_fallback
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import format_tokens, tokenize
from hfkit.errors import InputError
from hfkit.inference.completions import SamplingConfig
from hfkit.inference.language_models import get_bos_token_id
from hfkit.scratch.base import ScratchModel

_CHAT_CHUNK_SIZE = 256  # conversations; their token offsets take far more memory than the ids


def check_causal(runner: ModelRunner) -> None:
    """Raise InputError if the model of `runner` is a masked language model."""
    if not runner.causal:
        raise InputError(
            f"{runner.loaded.name} is a masked language model, which cannot generate text. "
            "To predict masked tokens, use hfkit inspect mask."
        )


def encode_prompt(runner: ModelRunner, prompt: str) -> list[int]:
    """Return the token ids of `prompt` after one BOS token, as perplexity encodes a text."""
    name, tokenizer = runner.loaded.name, runner.loaded.tokenizer
    check_causal(runner)
    ids = tokenize(tokenizer, [prompt])[0].ids.tolist()
    if tokenizer.unk_token_id in set(ids) - {tokenizer.eos_token_id}:
        unknown_characters = dict.fromkeys(
            repr(character)
            for character, tokens in zip(prompt, tokenize(tokenizer, list(prompt)), strict=True)
            if tokenizer.unk_token_id in tokens.ids
        )
        raise InputError(f"{name} has no token for {' '.join(unknown_characters)} in the prompt.")
    if (bos_token_id := get_bos_token_id(runner)) is None and not ids:
        raise InputError(f"{name} has no BOS token, so it needs a non-empty prompt.")
    ids = ids if bos_token_id is None else [bos_token_id, *ids]
    if len(ids) >= (max_length := get_context_length(runner)):
        raise InputError(
            f"The prompt has {len(ids):,} tokens, and the context length of {name} is "
            f"{max_length:,}. Shorten the prompt."
        )
    return ids


def iter_chat_prompts(
    template: ChatTemplate, conversations: Sequence[Conversation]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the text and the ids of each conversation, up to where the response starts."""
    for start in range(0, len(conversations), _CHAT_CHUNK_SIZE):
        for chat in template.encode(conversations[start : start + _CHAT_CHUNK_SIZE], True):
            yield chat.text, chat.ids


@torch.inference_mode()
def predict_next_tokens(runner: ModelRunner, ids: list[int], count: int) -> list[tuple[str, float]]:
    """Return the `count` most probable tokens after `ids`, with their probabilities."""
    tokenizer, input_ids = runner.loaded.tokenizer, torch.tensor([ids], device=runner.device)
    logits = call_with_fallback(
        runner.precision,
        lambda: run_generate(runner, input_ids, torch.ones_like(input_ids), 1, output_logits=True),
    ).logits[0][0]
    top_k = logits.cpu().double().softmax(0)[: len(tokenizer)].topk(min(count, len(tokenizer)))
    tokens = format_tokens(tokenizer, top_k.indices.tolist(), strip=False)
    return list(zip(tokens, top_k.values.tolist(), strict=True))


def sample_texts(
    runner: ModelRunner, ids: list[int], count: int, sampling: SamplingConfig
) -> list[str]:
    """Return `count` texts that include the prompt `ids`. The global random state is not used."""
    max_new_tokens = min(sampling.length, get_context_length(runner) - len(ids))
    if max_new_tokens < sampling.length:
        progress.warn_once(
            f"The context length of {runner.loaded.name} allows only {max_new_tokens:,} new tokens."
        )
    prompt = np.array(ids, np.int32)
    requests = [
        Request(index, prompt, max_new_tokens, f"{sampling.seed}:{index}")
        for index in range(count if sampling.temperature else 1)
    ]
    deque(decode_requests(runner, requests, build_sampler(runner, sampling)), 0)
    sequences = [ids + request.tokens for request in requests]
    texts = runner.loaded.tokenizer.batch_decode(sequences, skip_special_tokens=True)
    return texts * (count // len(texts))


def get_context_length(runner: ModelRunner) -> int:
    """Return the most tokens in a sequence. A ScratchModel has a sliding window, and no limit."""
    max_length = None if isinstance(runner.model, ScratchModel) else get_max_positions(runner.model)
    return max_length or 1 << 30


def build_sampler(runner: ModelRunner, sampling: SamplingConfig) -> Sampler:
    """Return the Sampler for `sampling`. Only the EOS ids come from generation_config.json."""
    tokenizer, eos_token_ids = runner.loaded.tokenizer, runner.model.generation_config.eos_token_id
    if not isinstance(eos_token_ids, list):
        eos_token_ids = [eos_token_ids]
    eos_token_ids = {*eos_token_ids, tokenizer.eos_token_id} - {None}
    unknown_id = None if tokenizer.unk_token_id in eos_token_ids else tokenizer.unk_token_id
    return Sampler(eos_token_ids, sampling.temperature, sampling.top_k, sampling.top_p, unknown_id)

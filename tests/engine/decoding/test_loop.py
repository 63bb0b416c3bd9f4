"""Decoding in a batch equals decoding each prompt alone with transformers."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from architecture_cases import CAUSAL
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import build_tiny_model, build_tiny_tokenizer
from torch.nn.functional import scaled_dot_product_attention

import hfkit
from hfkit.engine.attention.paged import CacheShape, DecodeAttention, PagedCache, PrefillAttention
from hfkit.engine.decoding import continuous
from hfkit.engine.decoding.loop import decode_requests
from hfkit.engine.decoding.sampling import Request, Sampler
from hfkit.engine.packing import pack_row
from hfkit.errors import InputError

TOKENS = np.random.default_rng(0).integers(4, 290, 200).astype(np.int32)
# Shared prefixes that end before, at and after a page boundary, equal prompts, and one token.
PROMPTS = [
    *(TOKENS[:length] for length in (1, 63, 64, 128, 128, 135)),
    np.concatenate([TOKENS[:129], TOKENS[:7]]),
    TOKENS[5:66],
]
GREEDY = Sampler({2})


def load_runner(model, **options):
    return hfkit.load_lm((model, build_tiny_tokenizer()), **options)


def decode_prompts(runner, prompts, sampler=GREEDY):
    requests = [Request(i, ids, 3 + i % 3 * 2, str(i)) for i, ids in enumerate(prompts)]
    assert sorted(r.index for r in decode_requests(runner, requests, sampler)) == list(
        range(len(prompts))
    )
    return requests


@torch.no_grad()
def assert_greedy(model, requests):
    """Each token must be the most probable one in a plain forward pass over its whole sequence."""
    for request in requests:
        logits = model(torch.from_numpy(request.ids).long()[None]).logits[0]
        expected = logits[len(request.prompt) - 1 :].argmax(1).tolist()
        assert request.tokens == expected[:-1]
        is_complete = len(request.tokens) == request.max_new_tokens
        assert request.finish_reason == ("length" if is_complete else "stop")
        assert is_complete or expected[-1] == 2


@pytest.fixture(scope="module")
def llama():
    return build_tiny_model("llama")


@pytest.mark.parametrize("model_type", CAUSAL)
def test_batch_equals_forward_pass(model_type, monkeypatch):
    monkeypatch.setattr(continuous, "_MAX_CPU_BATCH_SIZE", 3)
    model = build_tiny_model(model_type)
    prompts = PROMPTS if CAUSAL[model_type][0] == "packed" else [TOKENS[:9], TOKENS[9:16]]
    assert_greedy(model, decode_prompts(load_runner(model), prompts))


@settings(max_examples=10)
@given(
    st.lists(st.tuples(st.integers(1, 140), st.integers(0, 70)), min_size=1, max_size=7),
    st.integers(4, 9),
)
def test_any_cache_size_gives_the_same_tokens(llama, lengths, page_count):
    prompts = [np.concatenate([TOKENS[:shared], TOKENS[::-1][:own]]) for shared, own in lengths]
    runner = replace(load_runner(llama), max_batch_tokens=100)
    with pytest.MonkeyPatch.context() as monkeypatch:
        page_bytes = CacheShape.from_config(llama.config).count_page_bytes(torch.float32)
        fraction = page_count * page_bytes / runner.activation_budget_bytes
        monkeypatch.setattr(continuous, "_MAX_CACHE_FRACTION", fraction)
        assert_greedy(llama, decode_prompts(runner, prompts))


def test_shared_prefix_and_finished_rows_are_not_computed(llama, monkeypatch):
    monkeypatch.setattr(continuous, "_MAX_CPU_BATCH_SIZE", 2)
    runner, input_sizes = load_runner(llama), []
    runner.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: input_sizes.append(inputs[0].numel())
    )
    prompts = [np.append(TOKENS[:128], np.int32(token)) for token in range(10, 16)]
    requests = decode_prompts(runner, prompts, Sampler(()))
    assert sum(input_sizes) == 128 + sum(request.max_new_tokens for request in requests)


def test_sequence_beyond_the_memory_is_refused(llama):
    runner = replace(load_runner(llama), activation_budget_bytes=100_000)
    with pytest.raises(InputError, match=r"more memory.*--max-new-tokens"):
        decode_prompts(runner, [TOKENS])


def test_overflow_continues_in_float32():
    model = build_tiny_model("llama")
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight *= 1e6
    runner = load_runner(model, precision="float16")
    assert_greedy(model, decode_prompts(runner, PROMPTS[:3]))
    assert runner.precision.get_settings()["precision"] == "float16+float32"


def test_half_cache_tolerates_a_large_key_bias():
    shape, generator = CacheShape(1, 4, 2, 8), torch.Generator().manual_seed(0)
    query, key, value = (torch.randn(1, heads, 9, 8, generator=generator) for heads in (4, 2, 2))
    key += 3000
    cache = PagedCache(shape, 1, torch.float16, torch.device("cpu"))
    cache.clear([0])
    prefill = PrefillAttention(cache, pack_row(np.array([8])), [[0]], np.array([0]))
    prefill.attend(query[:, :, :8], key[:, :, :8], value[:, :, :8], None, 0, None, None)
    last = [states[:, :, 8:] for states in (query, key, value)]
    actual = DecodeAttention(cache, [[0]], np.array([8])).attend(*last, None, 0, None, None)
    expected = scaled_dot_product_attention(last[0], key, value, enable_gqa=True).transpose(1, 2)
    torch.testing.assert_close(actual, expected, atol=0.005, rtol=0)


@pytest.mark.parametrize(("top_k", "top_p"), [(None, 1.0), (5, 1.0), (None, 0.6), (8, 0.7)])
def test_samples_follow_transformers_distribution(llama, top_k, top_p):
    logits = 2 * torch.randn(1, 20, generator=torch.Generator().manual_seed(0))
    warped = transformers.TopKLogitsWarper(top_k or 20)(None, logits / 0.8)
    expected = transformers.TopPLogitsWarper(top_p)(None, warped).softmax(1)[0].numpy()
    requests = [Request(index, TOKENS[:1], 1, str(index)) for index in range(4000)]
    sampler = Sampler((), 0.8, top_k, top_p)
    sampler.append_tokens(load_runner(llama), requests, logits.repeat(len(requests), 1))
    counts = Counter(request.tokens[0] for request in requests)
    assert all(expected[token] for token in counts)
    assert [counts[token] / 4000 for token in range(20)] == pytest.approx(expected, abs=0.025)


def test_sample_does_not_depend_on_its_batch(llama):
    runner, sampler = load_runner(llama), Sampler({2}, temperature=1.0)
    together = decode_prompts(runner, PROMPTS, sampler)
    assert together[0].tokens == decode_prompts(runner, PROMPTS[:1], sampler)[0].tokens
    assert together[3].tokens[:3] != together[4].tokens[:3]  # of equal prompts

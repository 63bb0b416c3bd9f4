"""Concurrent batches give the outputs of sequential ones, and load the workers evenly."""

import threading

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer, compute_reference_text_nll

import hfkit
from hfkit.engine import layers, runner, thread_pool
from hfkit.engine.linear import tiled
from hfkit.inference import seq2seq

NUMBERED_TEXTS = [f"{index} {text}" for index in range(12) for text in TEXTS]


@pytest.fixture
def thread_ids(monkeypatch):
    """Use two intra-op threads and small batches, and record the threads that run a layer."""
    original_thread_count, identifiers = torch.get_num_threads(), set()
    iter_tiles = tiled.TiledLinear.iter_tiles

    def record_thread(*args):
        identifiers.add(threading.get_ident())
        return iter_tiles(*args)

    monkeypatch.setattr(tiled.TiledLinear, "iter_tiles", record_thread)
    monkeypatch.setattr(layers, "_MIN_LARGE_TENSOR_SIZE", 1)
    monkeypatch.setattr(runner, "_CACHED_BATCH_TOKENS", 100)
    monkeypatch.setattr(seq2seq, "_MIN_ROWS_PER_WORKER", 1)
    torch.set_num_threads(2)
    yield identifiers
    assert torch.get_num_threads() == 2
    torch.set_num_threads(original_thread_count)


@pytest.fixture(scope="module")
def llama_runner():
    return hfkit.load_lm((build_tiny_model("llama"), build_tiny_tokenizer()))


@pytest.mark.parametrize(
    ("model_type", "is_concurrent"),
    [("llama", True), ("gemma", True), ("bloom", True), ("cohere", False), ("gptj", False)],
)
def test_perplexity_matches_reference(model_type, is_concurrent, thread_ids):
    model, tokenizer = build_tiny_model(model_type).bfloat16(), build_tiny_tokenizer()

    actual = [item["nll"] for item in hfkit.perplexity(NUMBERED_TEXTS, (model, tokenizer)).items]

    reference_model = build_tiny_model(model_type)
    reference_model.load_state_dict(model.state_dict())
    expected = [
        compute_reference_text_nll(reference_model, tokenizer, text).sum()
        for text in NUMBERED_TEXTS
    ]
    assert actual == pytest.approx(expected, rel=2e-3 if model_type == "gemma" else 1e-4)
    assert (len(thread_ids) > 1) == is_concurrent


def test_concurrent_classification_matches_reference(thread_ids):
    model = build_tiny_model("bert", transformers.AutoModelForSequenceClassification)
    tokenizer = build_tiny_tokenizer(framed=True)

    actual = [row["p_LABEL_1"] for row in hfkit.predict(NUMBERED_TEXTS, (model, tokenizer))]

    logits = [model(**tokenizer(text, return_tensors="pt")).logits for text in NUMBERED_TEXTS]
    assert actual == pytest.approx(torch.cat(logits).softmax(1)[:, 1].tolist(), abs=1e-5)
    assert len(thread_ids) > 1


def test_concurrent_translation_keeps_the_line_order(thread_ids):
    lines = [f"I have {count} cats." for count in range(2, 10)]

    actual = list(hfkit.translate(lines, "google-t5/t5-small", target_lang="de"))

    assert actual == [f"Ich habe {count} Katzen." for count in range(2, 10)]
    assert len(thread_ids) > 1


def test_run_batch_jobs_limits_intra_op_threads_only_in_workers(thread_ids, llama_runner):
    barrier, thread_counts = threading.Barrier(2, timeout=30), set()

    def record_thread_count(label):
        thread_counts.add((label, torch.get_num_threads()))

    def run_job():
        barrier.wait()
        new_thread = threading.Thread(target=record_thread_count, args=("new",))
        new_thread.start()
        new_thread.join()
        record_thread_count("worker")

    thread_pool.run_batch_jobs(llama_runner, [(1, run_job)] * 2, 2)

    assert thread_counts == {("new", 2), ("worker", 1)}


def test_worker_exception_reaches_the_caller(thread_ids):
    model = build_tiny_model("llama")
    model.lm_head.weight.data[5] = torch.nan

    with pytest.raises(hfkit.HfkitError, match="not a number"):
        hfkit.perplexity(NUMBERED_TEXTS, (model, build_tiny_tokenizer()))


@pytest.mark.parametrize(
    ("costs", "expected_pool_indices"),
    [
        ([5, 5, 5, 5], {0, 1, 2, 3}),
        ([5, 5, 5], {0, 1}),  # the third job would leave one worker idle
        ([3, 10, 4, 3], {0, 1, 2, 3}),  # 10 against 4 + 3 + 3
        ([1, 10, 10, 5], {1, 2}),
        ([100, 92], {0, 1}),
        ([100, 91], set()),
        ([100, 1, 1], set()),
    ],
    ids=str,
)
def test_run_batch_jobs_sends_only_balanced_jobs_to_the_pool(
    costs, expected_pool_indices, thread_ids, llama_runner
):
    calls = []
    jobs = [
        (cost, lambda index=index: calls.append((index, threading.get_ident())))
        for index, cost in enumerate(costs)
    ]

    thread_pool.run_batch_jobs(llama_runner, jobs, 2)

    assert sorted(index for index, _ in calls) == list(range(len(costs)))
    pool_indices = {index for index, thread_id in calls if thread_id != threading.get_ident()}
    assert pool_indices == expected_pool_indices


@given(st.lists(st.integers(1, 1000)), st.integers(2, 8))
def test_count_balanced_jobs_excludes_a_job_that_dominates_the_load(costs, worker_count):
    costs.sort(reverse=True)

    balanced_costs = costs[: thread_pool._count_balanced_jobs(costs, worker_count)]

    assert max(balanced_costs, default=0) <= 1.1 * sum(balanced_costs) / worker_count


@given(st.integers(0, 40), st.integers(2, 8))
def test_count_balanced_jobs_includes_every_full_round_of_equal_jobs(job_count, worker_count):
    balanced_count = thread_pool._count_balanced_jobs([7] * job_count, worker_count)

    assert balanced_count >= job_count // worker_count * worker_count

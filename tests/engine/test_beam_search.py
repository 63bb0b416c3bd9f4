"""Batched beam search, with transformers' `generate` as the reference."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny_seq2seq import save_seq2seq

from hfkit.engine.beam_search import generate_with_beams
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.engine.runner import build_runner
from hfkit.inference.seq2seq import load_seq2seq
from hfkit.options import ModelOptions


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    directory = save_seq2seq("bart", tmp_path_factory.mktemp("bart"))
    loaded_model = load_seq2seq(find_checkpoint(directory, ModelOptions()), ModelOptions())
    return build_runner(loaded_model, False, ModelOptions(device="cpu"), pack=False)


@given(
    st.lists(st.lists(st.integers(4, 40), min_size=1, max_size=8), min_size=1, max_size=5),
    st.fixed_dictionaries(
        {"num_beams": st.integers(1, 4)},
        optional={
            "early_stopping": st.sampled_from([True, "never"]),
            "length_penalty": st.sampled_from([0.0, 2.0]),
            "no_repeat_ngram_size": st.just(2),
            "repetition_penalty": st.just(1.5),
            "min_length": st.just(3),
            "forced_bos_token_id": st.just(7),
            "forced_eos_token_id": st.just(2),
        },
    ),
    st.lists(st.integers(4, 12), min_size=5, max_size=5),
)
def test_generate_with_beams_matches_transformers(runner, sources, options, max_lengths):
    config = transformers.GenerationConfig(decoder_start_token_id=2, eos_token_id=2, pad_token_id=1)
    config.update(**options)
    model, max_lengths = runner.loaded.model, max_lengths[: len(sources)]
    expected = [
        model.generate(torch.tensor([token_ids]), config, max_length=max_length)[0, 1:].tolist()
        for token_ids, max_length in zip(sources, max_lengths, strict=True)
    ]
    actual = generate_with_beams(runner, list(map(np.array, sources)), max_lengths, config)
    assert actual == expected

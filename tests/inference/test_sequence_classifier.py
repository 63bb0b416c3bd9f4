"""The windows of inputs that exceed a classifier's maximum length."""

import numpy as np
import pytest
from tiny import TEXTS, build_tiny_tokenizer

from hfkit.inference.sequence_classifier import encode_windows


@pytest.mark.parametrize("truncation_side", ["right", "left"])
@pytest.mark.parametrize("row", [("LONG",), ("LONG", "a"), ("Kissa", "LONG"), ("a", "Kissa")])
def test_encode_windows_equals_tokenizer_overflow(row, truncation_side, monkeypatch):
    tokenizer = build_tiny_tokenizer(framed=True)
    monkeypatch.setattr(tokenizer, "truncation_side", truncation_side)
    monkeypatch.setattr(tokenizer, "model_input_names", ["input_ids", "token_type_ids"])
    row = tuple(text.replace("LONG", " ".join(TEXTS)) for text in row)

    ids, token_types, window_counts = encode_windows(tokenizer, [row], 32)

    expected = tokenizer(
        *([text] for text in row), truncation=True, max_length=32, stride=4,
        return_overflowing_tokens=True,
    )  # fmt: skip
    assert [window.tolist() for window in ids] == expected.input_ids
    assert [window.tolist() for window in token_types] == expected.token_type_ids
    assert window_counts.tolist() == [len(expected.input_ids)]


def test_encode_windows_is_linear_for_two_long_texts():
    tokenizer = build_tiny_tokenizer(framed=True)
    first, second = "Kissa istuu " * 300, "ذهبت إلى السوق " * 100
    token_counts = [len(tokenizer.tokenize(text)) for text in (first, second)]

    ids, _, _ = encode_windows(tokenizer, [(first, second)], 64)

    tokens_per_window = (64 - 3) // 2 - 64 // 8
    assert len(ids) <= max(token_counts) / tokens_per_window + 1
    assert max(map(len, ids)) == 64
    assert set(np.concatenate(ids)) == set(tokenizer(first, second).input_ids)

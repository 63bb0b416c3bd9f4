"""Every token is scored once, from the context that the protocol defines."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from lm_eval.utils import get_rolling_token_windows

from hfkit.inference.windows import CausalWindows, MaskedWindows

BOS_TOKEN_ID = -1
MASK_TOKEN_ID = -9
LENGTHS, CONTEXTS = st.integers(1, 60), st.integers(2, 20)


@given(LENGTHS, CONTEXTS, st.booleans(), st.data())
def test_causal_windows_score_each_token_once_from_its_preceding_tokens(length, context, bos, data):
    stride = data.draw(st.integers(1, context))
    windows = list(CausalWindows(context, stride, BOS_TOKEN_ID if bos else None)(np.arange(length)))
    assert [position for window in windows for position in window.target_positions] == list(
        range(not bos, length)
    )
    for window in windows:
        ids = window.ids.tolist()
        assert len(ids) <= context
        assert ids.count(BOS_TOKEN_ID) == bos == (ids[0] == BOS_TOKEN_ID)
        for output_position, target_position in zip(
            window.output_positions, window.target_positions, strict=True
        ):
            history = ids[bos : output_position + 1]
            assert history == list(range(target_position - len(history), target_position))
            assert len(history) >= min(target_position, context - stride)


@given(LENGTHS, CONTEXTS)
def test_causal_windows_match_lm_eval(length, context):
    actual = CausalWindows(context, context, BOS_TOKEN_ID, "lm-eval")(np.arange(length))
    expected = get_rolling_token_windows(list(range(length)), BOS_TOKEN_ID, context, 1)
    assert [(window.ids.tolist(), window.target_positions.tolist()) for window in actual] == list(
        expected
    )


@given(LENGTHS, CONTEXTS)
def test_masked_windows_mask_each_token_once(length, context):
    windows = list(MaskedWindows(context + 2, MASK_TOKEN_ID, [-1], [-2])(np.arange(length)))
    assert [window.target_positions.item() for window in windows] == list(range(length))
    for window in windows:
        assert window.ids[window.output_positions] == MASK_TOKEN_ID
        window.ids[window.output_positions] = window.target_positions
        assert len(window.ids) == min(length, context) + 2
        assert (np.diff(window.ids[1:-1]) == 1).all()

"""Token ranges of the sliding windows over a long sequence."""

from hypothesis import given
from hypothesis import strategies as st

from hfkit.inference.windows import build_overlapping_ranges


@given(st.integers(1, 300), st.integers(2, 40), st.integers(0, 40))
def test_build_overlapping_ranges_covers_every_token(token_count, max_length, overlap):
    windows = build_overlapping_ranges(token_count, max_length, overlap)
    assert {position for window in windows for position in window} == set(range(token_count))
    assert all(0 < len(window) <= max_length for window in windows)

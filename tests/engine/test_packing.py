"""Packed rows, against a direct construction."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hfkit.engine import packing

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=12)


@given(SEQUENCES, st.booleans())
def test_pack_row_stores_each_distinct_state_once(sequences, causal):
    sequences = sorted(sequences)
    arrays = [np.array(ids, np.int32) for ids in sequences]

    row = packing.pack_row(
        packing.get_lengths(arrays), packing.compute_shared_lengths(arrays, causal)
    )

    # A token's state depends on its prefix or, without a causal mask, on its whole sequence.
    states = [
        (position, tuple(ids[: position + 1] if causal else ids))
        for ids in sequences
        for position in range(len(ids))
    ]
    expected_indices = {state: index for index, state in enumerate(dict.fromkeys(states))}
    assert row.token_indices.tolist() == [expected_indices[state] for state in states]
    assert row.positions.tolist() == [position for position, _ in expected_indices]

"""Bucket attention against each sequence's own attention."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from hfkit.engine import packing
from hfkit.engine.attention.sdpa_buckets import build_bucket_attention

# Runs of equal tokens give shared prefixes, duplicates and sequences of several spans.
RUNS = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from([1, 3, 8, 190])), min_size=1, max_size=3
)


@given(st.lists(RUNS, min_size=1, max_size=12), st.booleans(), st.sampled_from([None, 5]))
def test_output_equals_separate_attention(runs_by_sequence, causal, sliding_window):
    sequences = sorted(
        (np.repeat(*zip(*runs, strict=True)) for runs in runs_by_sequence), key=bytes
    )
    shared_lengths = packing.compute_shared_lengths(sequences, causal)
    row = packing.pack_row(packing.get_lengths(sequences), shared_lengths)
    torch.manual_seed(0)
    states = torch.randn(3, 1, 2, row.size, 4)

    actual = build_bucket_attention(row, causal).attend(*states, None, 0, sliding_window, None)

    for indices in np.split(row.token_indices, row.offsets[1:-1]):
        query, key, value = states[:, 0, :, indices]
        distances = torch.arange(len(indices))[:, None] - torch.arange(len(indices))
        is_hidden = (causal & (distances < 0)) | (distances >= (sliding_window or len(indices)))
        expected = (query @ key.mT / 2).masked_fill(is_hidden, -torch.inf).softmax(-1) @ value
        torch.testing.assert_close(actual[0, indices], expected.transpose(0, 1))


def test_copies_of_a_shared_prefix_have_a_bounded_size():
    row = packing.pack_row(np.full(500, 1001), np.array([0] + [1000] * 499))

    attention = build_bucket_attention(row, True)

    assert max(bucket.keys.numel() for bucket in attention.buckets) <= 2048

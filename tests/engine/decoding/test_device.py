"""Paged attention on the meta device, where waiting for a value or mixing devices fails."""

import numpy as np
import torch

from hfkit.engine.attention.paged import CacheShape, DecodeAttention, PagedCache, PrefillAttention
from hfkit.engine.packing import pack_row

META = torch.device("meta")


def test_attention_never_waits_for_the_device():
    cache = PagedCache(CacheShape(1, 4, 2, 8), 3, torch.float16, META)
    page_tables, row = [[0, 1], [0, 2]], pack_row(np.array([70, 72]), np.array([0, 66]))
    cache.clear([1, 2])
    backends = {
        12: PrefillAttention(cache, row, page_tables, np.array([64, 64])),
        2: DecodeAttention(cache, page_tables, np.array([70, 72])),
    }
    for token_count, backend in backends.items():
        states = (torch.empty(1, heads, token_count, 8, device=META).half() for heads in (4, 2, 2))
        output = backend.attend(*states, None, 0.0, 16, None)
        assert (output.shape, output.dtype) == ((1, token_count, 4, 8), torch.float16)

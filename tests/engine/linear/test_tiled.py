"""The weight cache of TiledLinear."""

import torch

from hfkit.engine.linear import matmul, tiled


def test_tiled_linear_caches_no_second_weight_for_one_short_batch(monkeypatch):
    monkeypatch.setattr(matmul, "AVX512", False)
    reference_layer = torch.nn.Linear(8, 8)
    workspace = tiled.Workspace(torch.device("cpu"), True, None, True)
    layer = tiled.TiledLinear(reference_layer, workspace)

    for row_count in [100] * 9 + [3]:
        inputs = torch.randn(row_count, 8)
        torch.testing.assert_close(layer(inputs), reference_layer(inputs))

    assert list(layer._cache) == [(torch.float32, 8, False)]

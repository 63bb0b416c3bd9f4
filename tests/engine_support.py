"""Assertions, mocks and file edits that the tests of the engine share."""

import json

import numpy as np
import pytest
from tiny import TEXTS, build_tiny_tokenizer, compute_reference_text_nll
from transformers.integrations import hub_kernels


def assert_reference_nll(result, reference_model, rel=1e-5):
    """Assert that a perplexity `result` on TEXTS equals the forward pass of `reference_model`."""
    tokenizer = build_tiny_tokenizer()
    expected = [
        compute_reference_text_nll(reference_model, tokenizer, text).sum() for text in TEXTS
    ]
    assert [item["nll"] for item in result.items] == pytest.approx(expected, rel=rel)


def get_index_vectors(index):
    """Return the vector of each document of a dense index in which each has one passage."""
    return np.concatenate(index.retriever.matrices)[index.retriever.groups]


def update_json(path, **fields):
    """Set `fields` in the JSON object that `path` holds."""
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields))


def record_kernel_requests(monkeypatch):
    """Mock the calls of transformers into the kernels package, and return the list of calls.

    `reset_kernels` passes an empty mapping, which cannot request a kernel, so it is not recorded.
    """
    requests = []

    def kernelize_unless_reset(model, mode=None, kernel_config=None, **kwargs):
        if kernel_config is None or kernel_config.inherit_mapping or kernel_config.kernel_mapping:
            hub_kernels.kernelize(model, mode, kernel_config, **kwargs)

    monkeypatch.setattr("transformers.modeling_utils.kernelize", kernelize_unless_reset)
    monkeypatch.setattr(hub_kernels, "get_kernel_hub", lambda name, **_: requests.append(name))
    monkeypatch.setattr(
        hub_kernels, "_kernels_kernelize", lambda _, **kwargs: requests.append(kwargs["mode"])
    )
    return requests

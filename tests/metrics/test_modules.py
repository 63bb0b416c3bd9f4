"""Modules of the `evaluate` library as text metrics."""

import pytest

import hfkit
from hfkit import InputError

MODULE_SOURCE = """
import datasets
import evaluate

class Ratio(evaluate.Metric):
    def _info(self):
        names = ("predictions", "references", "sources")
        features = datasets.Features({name: datasets.Value("string") for name in names})
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references, sources):
        scores = [len(text) / len(source) for text, source in zip(predictions, sources)]
        return {"scores": scores, "max_ratio": max(scores), "name": "ratio"}
"""


@pytest.fixture(scope="module")
def metric_name(tmp_path_factory):
    path = tmp_path_factory.mktemp("module") / "ratio.py"
    path.write_text(MODULE_SOURCE)
    return f"evaluate:{path}"


def test_evaluate_module_returns_segment_and_corpus_scores(metric_name):
    estimates = hfkit.score(["a", "bbb"], ["x", "y"], metric_name, sources=["zz", "zz"]).metrics
    assert estimates["ratio.scores"].value == 1
    assert estimates["ratio.max_ratio"].value == 1.5


def test_evaluate_module_requires_declared_sources(metric_name):
    with pytest.raises(InputError, match="--src"):
        hfkit.score(["a", "bbb"], ["x", "y"], metric_name)

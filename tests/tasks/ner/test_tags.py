"""Decoding tag sequences into entities, with conlleval as the reference."""

import conlleval
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hfkit import stats
from hfkit.metrics.ner import METRICS
from hfkit.tasks.ner.tags import decode_entities

ENTITY_TAGS = [f"{prefix}-{entity_type}" for prefix in "BIES" for entity_type in ("a", "b-c")]
TAGS = st.sampled_from(["O", "O", *ENTITY_TAGS])


@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=8), min_size=1, max_size=5))
def test_metrics_of_decoded_entities_match_conlleval(sentences):
    lines, items = [], []
    for tag_pairs in sentences:
        lines += ["", *(f"w {gold} {predicted}" for gold, predicted in tag_pairs)]
        label, prediction = map(decode_entities, zip(*tag_pairs, strict=True))
        items.append({"label": label, "prediction": prediction})
    counts = conlleval.evaluate(lines[1:])["overall"]["chunks"]["stats"]

    actual = stats.compute_metric_values(METRICS, items)

    true_positives, gold_count, predicted_count = counts["correct"], counts["gold"], counts["pred"]
    assert actual["precision"] == pytest.approx(true_positives / max(predicted_count, 1))
    assert actual["recall"] == pytest.approx(true_positives / max(gold_count, 1))
    assert actual["f1"] == pytest.approx(2 * true_positives / max(gold_count + predicted_count, 1))


@pytest.mark.parametrize("entity_type", ["Vitamin O", "Plan B-2"])
def test_decode_entities_keeps_type_that_contains_a_tag(entity_type):
    assert decode_entities([f"B-{entity_type}", f"I-{entity_type}"]) == [(0, 2, entity_type)]

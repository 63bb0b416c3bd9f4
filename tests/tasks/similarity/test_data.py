"""Reading scored pairs, positive pairs, triplets and unpaired sentences."""

import json

import pytest
import transformers
from sts_samples import SAMPLE
from tiny import save_tiny_model

import hfkit
from hfkit import InputError

POSITIVE_PAIRS = SAMPLE.iloc[:, :2].set_axis(["anchor", "positive"], axis=1)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(save_tiny_model("bert", tmp_path_factory.mktemp("bert"), transformers.AutoModel))


def test_sts_reads_localized_csv_with_any_score_range(hfkit_cli, tmp_path):
    frame = SAMPLE.assign(score=SAMPLE["score"] * 20.5)
    frame.columns = ["Lause 1", "Lause 2", "Pisteet"]
    frame.to_csv(path := tmp_path / "pairs.csv", sep=";", decimal=",", encoding="utf-16")
    result = hfkit_cli("sts", "--data", path, "--method", "tfidf", "--json")
    actual = json.loads(result.out)["systems"][0]["metrics"]["pearson"]["value"]
    assert actual == pytest.approx(hfkit.sts(SAMPLE, "tfidf").metrics["pearson"].value)


def test_sts_rejects_constant_gold_scores():
    with pytest.raises(InputError, match=r"Every pair .* score 3"):
        hfkit.sts(SAMPLE.assign(score=3), "overlap")


def test_sts_rejects_single_pair():
    with pytest.raises(InputError, match=r"pairs.* has 1\b"):
        hfkit.sts(SAMPLE[:1], "overlap")


def test_finetune_requires_test_pairs_for_unpaired_sentences(encoder):
    sentences = {"text": [f"Tämä on hyvä lause {index}." for index in range(9)]}
    with pytest.raises(InputError, match="--test"):
        hfkit.finetune("embeddings", sentences, encoder)


def test_finetune_does_not_read_index_column_as_score(encoder, tmp_path):
    POSITIVE_PAIRS.to_csv(path := tmp_path / "pairs.csv")
    result = hfkit.finetune("embeddings", path, encoder, dry_run=True)
    assert "positive pairs" in str(result.notes)


def test_finetune_reports_overlap_of_triplets_with_test_pairs(encoder):
    splits = {
        "train": POSITIVE_PAIRS.assign(negative=POSITIVE_PAIRS["anchor"].str[::-1]),
        "dev": SAMPLE[:9].assign(sentence1="a"),
    }
    result = hfkit.finetune("embeddings", splits, encoder, test=SAMPLE, dry_run=True)
    assert "50 of the 50 test rows" in str(result.notes)

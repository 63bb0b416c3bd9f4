"""BERTScore against bert-score."""

import sys

import bert_score
import bert_score.utils
import numpy as np
import pytest
import transformers
from tiny import TEXTS, save_tiny_model

import hfkit
from hfkit import InputError

KEYS = ["bertscore_precision", "bertscore_recall", "bertscore_f1"]
HYPOTHESES = ["This is a cat", "The bank raised its rates on Monday.", "Hyvää päivää!"]
REFERENCES = [
    ["A cat sat on a mat", "That is a cat."],
    ["On Monday, interest rates went up.", "Rates rose."],
    ["Hyvää huomenta!", "Päivää."],
]


@pytest.fixture(autouse=True)
def restore_prefix_space(monkeypatch):
    """Patch bert-score to add the prefix space, which transformers 5 no longer adds."""

    def encode_text(tokenizer, text):
        is_byte_level = "ByteLevel" in str(tokenizer.backend_tokenizer.pre_tokenizer)
        return tokenizer.encode(f" {text.strip()}" if is_byte_level else text.strip())

    monkeypatch.setattr(bert_score.utils, "sent_encode", encode_text)


def compute_bertscore(hypotheses, references, **options):
    items = hfkit.score(hypotheses, references, "bertscore", **options).items
    return np.array([[item[key] for item in items] for key in KEYS])


def compute_reference_bertscore(hypotheses, references, **options):
    return np.stack(bert_score.score(hypotheses, references, nthreads=0, **options))


@pytest.mark.parametrize(("idf", "rescale"), [(False, False), (True, True)])
@pytest.mark.parametrize(
    "model_id", ["FacebookAI/roberta-base", "distilbert/distilbert-base-uncased"]
)
def test_bertscore_matches_bert_score(model_id, idf, rescale, monkeypatch):
    # Load by the namespaced id, so that both implementations share one download.
    for loader_name in ("get_model", "get_tokenizer"):
        load = getattr(bert_score.utils, loader_name)
        module = sys.modules["bert_score.score"]
        monkeypatch.setattr(module, loader_name, lambda _, *args, load=load: load(model_id, *args))
    legacy_id = model_id.partition("/")[2]
    expected = compute_reference_bertscore(
        HYPOTHESES,
        REFERENCES,
        model_type=legacy_id,
        lang="en",
        idf=idf,
        rescale_with_baseline=rescale,
    )
    actual = compute_bertscore(HYPOTHESES, REFERENCES, model=model_id, idf=idf, rescale=rescale)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_bertscore_matches_published_value_with_default_english_model(large_download):
    actual = compute_bertscore("This is a cat", "A cat sat on a mat", rescale=True)
    np.testing.assert_allclose(actual[:, 0], [0.3927, 0.2578, 0.3255], atol=1e-4)


@pytest.mark.parametrize(
    "model_type", ["bert", "xlm-roberta", "mpnet", "deberta-v2", "albert", "electra"]
)
def test_bertscore_truncates_encoder_at_default_layer(model_type, tmp_path_factory):
    model_directory = str(
        save_tiny_model(
            model_type,
            tmp_path_factory.mktemp("model"),
            transformers.AutoModel,
            num_hidden_layers=4,
        )
    )
    expected = compute_reference_bertscore(
        TEXTS, TEXTS[::-1], model_type=model_directory, num_layers=3, batch_size=1
    )
    np.testing.assert_allclose(
        compute_bertscore(TEXTS, TEXTS[::-1], model=model_directory), expected, atol=1e-4
    )


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("bert")
    return save_tiny_model(
        "bert", model_directory, transformers.AutoModel, max_position_embeddings=20
    )


def test_bertscore_scores_empty_text_as_zero_with_a_note(encoder):
    result = hfkit.score(["", "a", "a"], ["a", " ", "a"], "bertscore", model=encoder)
    assert [item["bertscore_f1"] for item in result.items] == pytest.approx([0, 0, 1])
    assert "1 empty segment" in " ".join(result.notes)


def test_bertscore_includes_tokens_beyond_max_length(encoder):
    text = " ".join(TEXTS)
    identical_f1, modified_f1 = compute_bertscore(
        [text, text[:-5] + "Kissa"], [text, text], model=encoder
    )[2]
    assert modified_f1 < 0.9999 < identical_f1


def test_bertscore_rejects_rescale_without_baseline(encoder):
    with pytest.raises(InputError, match="no baseline"):
        compute_bertscore("a", "b", model=encoder, rescale=True)


@pytest.fixture(scope="module")
def explained_result(encoder):
    return hfkit.score(TEXTS[2], TEXTS[3], "bertscore", model=encoder, explain=True)


def test_bertscore_explanation_cosines_average_to_precision(explained_result):
    cosines = [row[2] for row in explained_result.tables[0].rows]
    expected = explained_result.items[0]["bertscore_precision"]
    assert np.mean(cosines) == pytest.approx(expected, abs=1e-3)


def test_bertscore_explanation_renders_heatmap(explained_result):
    assert "<svg" in explained_result.to_html()

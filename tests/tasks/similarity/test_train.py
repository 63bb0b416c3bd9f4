"""Fine-tuning embedding models, with SentenceTransformer as the reference."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sts_samples import SAMPLE, compute_reference_similarities, get_similarities
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer, save_tiny_model
from training_support import assert_same_weights, patch_interrupt

import hfkit
from hfkit.engine import training_patches

TRAINING_OPTIONS = {"language": "en", "learning_rate": 3e-3, "batch_size": 8, "epochs": 3}
COLUMNS_BY_FORMAT = {
    "scored pairs": ["sentence1", "sentence2", "score"],
    "positive pairs": ["sentence1", "sentence2"],
    "triplets": ["anchor", "positive", "negative"],
    "sentences": ["sentence1"],
}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(save_tiny_model("bert", tmp_path_factory.mktemp("bert"), transformers.AutoModel))


@pytest.fixture(scope="module")
def runs(encoder, tmp_path_factory):
    """The run directory and the result, by data format. Triplets use their own test split."""
    frame = SAMPLE.assign(
        anchor=SAMPLE["sentence1"],
        positive=SAMPLE["sentence2"],
        negative=SAMPLE["sentence1"].str[::-1],
    )
    runs = {}
    for data_format, columns in COLUMNS_BY_FORMAT.items():
        directory = tmp_path_factory.mktemp("run")
        test_pairs = None if data_format == "triplets" else SAMPLE
        runs[data_format] = directory, hfkit.finetune(
            "embeddings", frame[columns], encoder, test=test_pairs, out=directory,
            **TRAINING_OPTIONS,
        )  # fmt: skip
    return runs


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta"])
def test_skip_padding_keeps_hidden_states_and_gradients(model_type):
    models = [build_tiny_model(model_type, transformers.AutoModel) for _ in range(2)]
    training_patches.skip_padding(models[1])
    batch = build_tiny_tokenizer(framed=True)(TEXTS, padding=True, return_tensors="pt")
    hidden_states = [model(**batch)[0][batch.attention_mask.bool()] for model in models]
    torch.testing.assert_close(*hidden_states)
    for states in hidden_states:
        states.sin().mean().backward()
    gradients = [[parameter.grad for parameter in model.parameters()] for model in models]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("data_format", "loss_name"),
    [
        ("scored pairs", "CosineSimilarity"),
        ("positive pairs", "MultipleNegativesRanking"),
        ("triplets", "MultipleNegativesRanking"),
        ("sentences", "MultipleNegativesRanking"),
    ],
)
def test_finetune_selects_loss_by_data_format(runs, data_format, loss_name):
    _, result = runs[data_format]
    assert f"Training on {data_format}" in str(result.notes)
    assert loss_name in result.systems[0].signature


@pytest.mark.parametrize("data_format", COLUMNS_BY_FORMAT)
def test_finetune_changes_similarities_of_base_model(runs, data_format):
    _, result = runs[data_format]
    assert result.systems[1].name == "before training"
    assert get_similarities(result.systems[0]) != get_similarities(result.systems[1])


def test_finetune_improves_correlation_on_scored_pairs(runs):
    _, result = runs["scored pairs"]
    assert result.comparisons[0].difference > 0.1


@pytest.mark.parametrize("data_format", ["scored pairs", "positive pairs", "sentences"])
def test_reported_similarities_match_sentence_transformers(runs, encoder, data_format):
    directory, result = runs[data_format]
    for system, model_path in zip(result.systems, (str(directory), encoder), strict=True):
        expected = compute_reference_similarities(SentenceTransformer(model_path).encode)
        np.testing.assert_allclose(get_similarities(system), expected, atol=1e-5)


@pytest.mark.parametrize("data_format", COLUMNS_BY_FORMAT)
def test_finetune_omits_user_text_from_publishable_files(runs, data_format):
    directory, _ = runs[data_format]
    for path in [*directory.glob("*.md"), *directory.glob("*.json")]:
        assert SAMPLE["sentence1"][0] not in path.read_text("utf-8"), path


@pytest.mark.parametrize("data_format", ["scored pairs", "positive pairs"])
def test_resume_matches_weights_of_uninterrupted_run(encoder, tmp_path, monkeypatch, data_format):
    def run_finetune(name, **options):
        return hfkit.finetune(
            "embeddings", SAMPLE[COLUMNS_BY_FORMAT[data_format]], encoder, out=tmp_path / name,
            arguments={"eval_steps": 3}, **TRAINING_OPTIONS, **options,
        )  # fmt: skip

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch_interrupt(patch, 8)
        run_finetune("resumed")

    assert run_finetune("resumed", resume=True).metrics == run_finetune("uninterrupted").metrics
    assert_same_weights(tmp_path / "resumed", tmp_path / "uninterrupted")

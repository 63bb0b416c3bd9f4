"""`hfkit inspect senses` and `hfkit inspect mask` against transformers."""

import pytest
import torch
import transformers
from tiny import load_reference_model, save_tiny_model

import hfkit


def test_compare_word_senses_matches_expected_cosines_of_bank(large_download):
    sentences = [
        "He sat on the bank of the river and watched the water go by.",
        "She deposited the cheque at the bank on the corner of the street.",
    ]
    cosines = dict(hfkit.inspect("senses", ["bank", *sentences]).tables[1].rows)
    expected = {"static": 1, "0": 0.9512, "4": 0.5647, "9": 0.4284, "12": 0.5278}
    assert {layer: cosines[layer] for layer in expected} == pytest.approx(expected, abs=1e-4)


@torch.no_grad()
def test_compare_word_senses_averages_subword_embeddings(tmp_path):
    model_directory = save_tiny_model("bert", tmp_path, transformers.AutoModel)
    model, tokenizer = load_reference_model(model_directory, transformers.AutoModel)
    sentences = ["xyz a", "b c xyz"]
    first, second = (model(**tokenizer(text, return_tensors="pt"))[0][0] for text in sentences)
    expected = torch.cosine_similarity(first[1:4].mean(0), second[-4:-1].mean(0), 0).item()
    rows = hfkit.inspect("senses", ["XYZ", *sentences], model_directory).tables[1].rows
    assert rows[-1][1] == pytest.approx(expected, abs=1e-4)


def test_fill_masks_defaults_to_multilingual_model_for_swedish(large_download):
    sentence = "Jag gick till [MASK] för att köpa mjölk."
    pipeline = transformers.pipeline("fill-mask", "google-bert/bert-base-multilingual-cased")
    expected = pipeline(sentence)
    tokens, probs = zip(*hfkit.inspect("mask", sentence, top=5).tables[0].rows, strict=True)
    assert list(tokens) == [candidate["token_str"] for candidate in expected]
    assert probs == pytest.approx([candidate["score"] for candidate in expected], abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mask", "No mask here."], "no [MASK] in"),
        (["mask", "A [MASK]."], "not a masked LM"),
        (["senses", "bank", "A bank.", "A river."], "'bank' is not in 'A river.'"),
        (["senses", "bank", "A bank."], "two to eight sentences"),
    ],
)
def test_senses_and_mask_reject_invalid_input(hfkit_cli, tiny_lm, arguments, message):
    cli_result = hfkit_cli("inspect", *arguments, "--model", tiny_lm)
    assert cli_result.exit_code == 2
    assert message in cli_result.stderr

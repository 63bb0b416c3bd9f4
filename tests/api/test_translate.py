"""`hfkit.translate`, with transformers' `generate` as the reference."""

import json

import pytest
import transformers
from tiny_seq2seq import FAMILIES, generate_reference_texts, save_seq2seq

import hfkit
from hfkit import InputError

T5 = "google-t5/t5-small"
FINNISH = ["Kissa istuu", "a", "Kissa nukkuu matolla", "Hyvää päivää", "lunta sataa ja kissa"]
ENGLISH = ["The house is small.", "Two young men are playing football in a park.", "Thank you!"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The directories of tiny models, by name."""
    language_tokens = [">>fin<<", ">>swe<<", ">>swe_Cyrl<<"]
    return {
        "marian": save_seq2seq("marian", tmp_path_factory.mktemp("marian")),
        "nllb": save_seq2seq("nllb", tmp_path_factory.mktemp("nllb")),
        "multilingual": save_seq2seq(
            "marian", tmp_path_factory.mktemp("multilingual"), language_tokens, ("en", "mul")
        ),
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_translate_sets_language_codes_for_each_family(family, tmp_path):
    directory = save_seq2seq(family, tmp_path)
    options, languages, target_language = {"num_beams": 4}, None, "en"
    if family not in ("bart", "marian"):
        source_code, target_code = (
            ("fin_Latn", "arb_Arab") if family == "nllb" else ("fi_FI", "ar_AR")
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
        option = "decoder_start_token_id" if family == "mbart" else "forced_bos_token_id"
        options[option] = tokenizer.convert_tokens_to_ids(target_code)
        languages, target_language = {"src_lang": source_code}, "Arabic"
    expected = generate_reference_texts(directory, FINNISH, None, languages, **options)
    assert len(set(expected)) > 1

    actual = hfkit.translate(FINNISH, directory, source_lang="fi", target_lang=target_language)

    assert list(actual) == expected


def test_translate_prepends_marian_language_token(models):
    directory = models["multilingual"]
    prefixed_texts = [f">>swe<< {text}" for text in FINNISH]
    expected = generate_reference_texts(directory, prefixed_texts, num_beams=4)
    assert list(hfkit.translate(FINNISH, directory, target_lang="sv")) == expected


@pytest.mark.parametrize("beam_count", [1, 4])
def test_translate_prepends_t5_task_prefix(beam_count):
    prefixed_texts = [f"translate English to German: {text}" for text in ENGLISH]
    expected = generate_reference_texts(T5, prefixed_texts, num_beams=beam_count)
    assert expected[0] == "Das Haus ist klein."
    assert list(hfkit.translate(ENGLISH, T5, target_lang="de", beams=beam_count)) == expected


@pytest.mark.parametrize(
    ("model_name", "options", "message"),
    [
        ("marian", {"target_lang": "sv"}, "Finnish to English, not"),
        ("nllb", {"source_lang": "fi"}, "--target-lang"),
        ("nllb", {"source_lang": "fi", "target_lang": "zh"}, "codes.*zho_Hans, zho_Hant"),
        ("nllb", {"source_lang": "fi", "target_lang": "krl"}, "no .*code for Karelian"),
        ("nllb", {"source_lang": "fi", "target_lang": "fin_Cyrl"}, "no .*code for Finnish"),
        ("multilingual", {"target_lang": "de"}, "no .*code for German.*fin, swe"),
        (T5, {"target_lang": "fi"}, "only English to German"),
        (T5, {}, "--target-lang"),
    ],
)
def test_translate_rejects_unsupported_or_missing_language(models, model_name, options, message):
    with pytest.raises(InputError, match=message):
        hfkit.translate("a", models.get(model_name, model_name), **options)


def test_translate_rejects_decoder_only_model():
    with pytest.raises(InputError, match=r"GPT2LMHeadModel, not .*encoder-decoder"):
        hfkit.translate("a", "distilbert/distilgpt2")


def test_ctranslate2_backend_converts_once_and_matches_torch(hfkit_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path))
    command = "translate", "--model", T5, "--target-lang", "fr", *ENGLISH
    first, second = (hfkit_cli(*command, "--engine", "ctranslate2") for _ in range(2))
    assert "Converting" in first.stderr
    assert "Converting" not in second.stderr
    assert first.out == second.out == hfkit_cli(*command).out


def test_translate_prints_one_line_per_input_line(hfkit_cli, models, tmp_path):
    long_line = "Kissa istuu matolla. " * 9 + "Hyvää päivää!"
    lines = ["", "Kissa istuu", "  ", long_line, "a" * 500, "Kissa istuu", ""]
    (path := tmp_path / "input.txt").write_text("\n".join(lines) + "\n", "utf-8")
    short_output, repeated_sentence, last_sentence = hfkit.translate(
        ["Kissa istuu", "Kissa istuu matolla.", "Hyvää päivää!"], models["marian"]
    )

    result = hfkit_cli("translate", "--model", models["marian"], "--file", path)

    outputs = result.out.split("\n")[:-1]
    assert outputs[:3] == ["", short_output, ""]
    assert outputs[3] == " ".join([repeated_sentence] * 9 + [last_sentence])
    assert outputs[4]
    assert outputs[5:] == [short_output, ""]
    assert "Split 2 lines" in result.stderr


def test_translate_reads_legacy_generation_settings_from_model_config(tmp_path):
    directory = save_seq2seq("bart", tmp_path)
    (tmp_path / "generation_config.json").unlink()
    config = json.loads((tmp_path / "config.json").read_text())
    legacy_settings = {"no_repeat_ngram_size": 2, "min_length": 9, "forced_bos_token_id": 0}
    (tmp_path / "config.json").write_text(json.dumps(config | legacy_settings))
    texts = ["kissa istuu", "sataa lunta"]
    expected = generate_reference_texts(directory, texts, num_beams=4)
    assert list(hfkit.translate(texts, directory)) == expected

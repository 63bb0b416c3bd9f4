"""hfkit.perplexity against the reference forward pass, on pretrained and tiny models."""

import copy
import math
import runpy
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import (
    TEXTS,
    build_tiny_model,
    build_tiny_tokenizer,
    compute_reference_nll,
    compute_reference_text_nll,
    load_reference_model,
    save_tiny_model,
)

import hfkit
from hfkit import InputError
from hfkit.engine.tokenization import tokenize

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
PUBLISHED = {  # token count, perplexity with BOS, perplexity without BOS
    GPT2: [(2, 7095.89, 28461.3), (1, 680.455, None), (5, 211.370, 1103.93)],
    SMOL: [(2, 33410.0, 2019.71), (1, 794.399, None), (5, 377.455, 897.828)],
}


@pytest.fixture(scope="module")
def tiny_llama():
    return build_tiny_model("llama"), build_tiny_tokenizer()


@pytest.fixture(scope="module")
def gpt2():
    return load_reference_model(GPT2)


def get_nlls(result):
    return [item["nll"] for item in result.items]


@pytest.mark.parametrize("name", PUBLISHED)
def test_perplexity_matches_published_values(name):
    texts = ["lause", "the", "Pizza may be life"]
    token_counts, expected_with_bos, expected_without_bos = zip(*PUBLISHED[name], strict=True)
    with_bos = hfkit.perplexity(texts, name).items
    without_bos = hfkit.perplexity(texts, name, bos=False).items
    assert tuple(item["tokens"] for item in with_bos) == token_counts
    for items, expected in ((with_bos, expected_with_bos), (without_bos, expected_without_bos)):
        assert [item["perplexity"] for item in items] == [
            None if value is None else pytest.approx(value, rel=1e-4) for value in expected
        ]


@pytest.mark.parametrize("name", PUBLISHED)
def test_perplexity_matches_unbatched_fp32_for_any_storage_dtype(name, data):
    texts = (data / "lm/fi_tdt-test.txt").read_text(encoding="utf-8").splitlines()[:12]
    texts += (data / "lm/wiki.test.raw").read_text(encoding="utf-8").splitlines()[3:5]
    model, tokenizer = load_reference_model(name)
    expected = [compute_reference_text_nll(model, tokenizer, text).sum() for text in texts]
    assert get_nlls(hfkit.perplexity(texts, name)) == pytest.approx(expected, rel=1e-5)


@given(
    st.lists(st.text("ab ä", min_size=1, max_size=40).filter(str.strip), min_size=1, max_size=12)
)
def test_perplexity_is_independent_of_other_texts_in_the_batch(tiny_llama, texts):
    expected = [compute_reference_text_nll(*tiny_llama, text).sum() for text in texts]
    assert get_nlls(hfkit.perplexity(texts, tiny_llama)) == pytest.approx(expected, rel=1e-5)


def test_perplexity_computes_corpus_metrics_from_totals(tiny_llama):
    result = hfkit.perplexity(TEXTS, tiny_llama)
    values = np.concatenate([compute_reference_text_nll(*tiny_llama, text) for text in TEXTS])
    corpus = "".join(TEXTS)
    expected = {
        "perplexity": math.exp(values.mean()),
        "word_perplexity": math.exp(values.sum() / sum(len(text.split()) for text in TEXTS)),
        "bits_per_byte": values.sum() / math.log(2) / len(corpus.encode()),
        "bits_per_char": values.sum() / math.log(2) / len(corpus),
    }
    for key, estimate in result.metrics.items():
        assert estimate.value == pytest.approx(expected[key], rel=1e-4)
        assert estimate.low < estimate.value < estimate.high


def test_perplexity_does_not_duplicate_the_tokenizers_bos(tiny_llama):
    actual = hfkit.perplexity(TEXTS, (tiny_llama[0], build_tiny_tokenizer(adds_bos=True)))
    assert get_nlls(actual) == get_nlls(hfkit.perplexity(TEXTS, tiny_llama))


@pytest.fixture
def lm_without_bos():
    tokenizer = copy.deepcopy(build_tiny_tokenizer())
    tokenizer.bos_token = None
    return build_tiny_model("llama", bos_token_id=None), tokenizer


def test_perplexity_falls_back_to_eos_as_the_first_token(lm_without_bos):
    model, tokenizer = lm_without_bos
    ids = tokenizer(TEXTS[0]).input_ids
    result = hfkit.perplexity(TEXTS[0], (model, tokenizer))
    assert get_nlls(result) == pytest.approx([compute_reference_nll(model, [2, *ids]).sum()])


def test_perplexity_skips_the_first_token_of_a_model_without_bos_and_eos(lm_without_bos):
    model, tokenizer = lm_without_bos
    tokenizer.eos_token = None
    ids = tokenizer(TEXTS[0]).input_ids
    result = hfkit.perplexity(TEXTS[0], (model, tokenizer))
    assert get_nlls(result) == pytest.approx([compute_reference_nll(model, ids).sum()])
    assert "no BOS token" in result.notes[0]


def test_perplexity_without_bos_matches_the_model_loss(gpt2):
    model, tokenizer = gpt2
    ids = tokenizer("Hello dear world", return_tensors="pt").input_ids
    [item] = hfkit.perplexity("Hello dear world", gpt2, bos=False).items
    assert item["perplexity"] == pytest.approx(model(ids, labels=ids).loss.exp().item(), rel=1e-4)


def test_perplexity_without_bos_counts_only_scored_bytes_and_words(gpt2):
    [item] = hfkit.perplexity("Hello dear world", gpt2, bos=False).items
    assert (item["bytes"], item["words"]) == (len(" dear world"), 2)


def test_perplexity_scores_eos_on_request(tiny_llama):
    ids = [1, *tiny_llama[1](TEXTS[0]).input_ids, 2]
    [item] = hfkit.perplexity(TEXTS[0], tiny_llama, eos=True, surprisal="words").items
    assert item["nll"] == pytest.approx(compute_reference_nll(tiny_llama[0], ids).sum())
    assert item["surprisal"][-1]["text"] == "⟨end⟩"


def test_perplexity_scores_every_token_of_a_long_text_with_a_sliding_window(tiny_llama):
    text = " ".join(TEXTS)
    ids = tiny_llama[1](text).input_ids
    expected, previous_end = 0, 0
    for end in [*range(16, len(ids), 5), len(ids)]:
        expected += compute_reference_nll(tiny_llama[0], [1, *ids[max(0, end - 16) : end]])[
            previous_end - end :
        ].sum()
        previous_end = end
    [item] = hfkit.perplexity(text, tiny_llama, context=16, stride=5).items
    assert (item["tokens"], item["nll"]) == (len(ids), pytest.approx(expected))


@pytest.mark.parametrize("stride", [16, 7])
def test_perplexity_hf_guide_protocol_matches_the_label_masking_loop(tiny_llama, stride):
    model, tokenizer = tiny_llama
    ids = tokenizer("\n\n".join(TEXTS), return_tensors="pt").input_ids
    total, count, previous_end = 0, 0, 0
    for begin in range(0, ids.shape[1], stride):
        window = ids[:, begin : begin + 16]
        labels = window.clone()
        labels[:, : previous_end - begin] = -100
        if scored := (labels[:, 1:] != -100).sum().item():
            total += model(window, labels=labels).loss.item() * scored
            count += scored
        previous_end = begin + window.shape[1]
    [item] = hfkit.perplexity(
        TEXTS, tiny_llama, protocol="hf-guide", context=16, stride=stride
    ).items
    assert (item["tokens"], item["nll"]) == (count, pytest.approx(total))


def test_perplexity_lm_eval_protocol_matches_lm_eval(gpt2, data):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    text = (data / "lm/wiki.test.raw").read_text(encoding="utf-8")[:1500]
    reference_lm = HFLM(gpt2[0], tokenizer=copy.deepcopy(gpt2[1]), max_length=100)
    [expected] = reference_lm.loglikelihood_rolling(
        [Instance("loglikelihood_rolling", {}, (text,), 0)]
    )
    actual = hfkit.perplexity(text, gpt2, protocol="lm-eval", context=100)
    assert get_nlls(actual) == pytest.approx([-expected], rel=1e-5)


@pytest.mark.parametrize("name", [GPT2, SMOL, "FacebookAI/xlm-roberta-base"])
def test_tokenize_treats_special_token_strings_as_text(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = "a <s> b </s> <mask> <|endoftext|>"
    [tokens] = tokenize(tokenizer, [text])
    assert set(tokens.ids).isdisjoint(tokenizer.all_special_ids)
    assert tokenizer.decode(tokens.ids) == text


@given(st.text("aäö 😀ب\n", min_size=1, max_size=20).filter(str.strip))
def test_perplexity_surprisal_partitions_the_text_and_sums_to_the_total(tiny_llama, text):
    [by_token] = hfkit.perplexity(text, tiny_llama, surprisal="tokens").items
    [by_word] = hfkit.perplexity(text, tiny_llama, surprisal="words").items
    assert "".join(part["text"] for part in by_token["surprisal"]) == text
    assert [part["text"] for part in by_word["surprisal"]] == text.split()
    for item in (by_token, by_word):
        assert sum(part["nll"] for part in item["surprisal"]) == pytest.approx(item["nll"])
        assert sum(part["tokens"] for part in item["surprisal"]) == item["tokens"]


def test_perplexity_lists_top_predictions_for_the_most_surprising_word(gpt2):
    model, tokenizer = gpt2
    ids = tokenizer("<|endoftext|>I drink a cup of", return_tensors="pt").input_ids
    top_words = [
        tokenizer.decode(token_id).strip() for token_id in model(ids).logits[0, -1].topk(3).indices
    ]
    context, word, _, predictions = (
        hfkit.perplexity("I drink a cup of gravel", gpt2).tables[0].rows[0]
    )
    assert (context, word, predictions) == ("a cup of", "gravel", " | ".join(top_words))


def test_perplexity_ranks_models_by_bits_per_byte_with_a_paired_test(tiny_llama, gpt2):
    texts = [
        f"{word} is in the garden."
        for word in ["Ann", "Bob", "Eve", "Tom", "Sue", "Max", "Joe", "Liz"]
    ]
    texts = ["Zyx qwv " + text for text in texts]
    result = hfkit.perplexity(texts, [tiny_llama, gpt2])
    assert [system.name for system in result.systems] == [GPT2, "LlamaForCausalLM"]
    [test] = result.comparisons
    assert (test.a, test.metric) == (GPT2, "bits_per_byte")
    assert test.difference < 0
    assert test.p_value == pytest.approx(2 / 2**8, abs=0.003)


def test_perplexity_of_a_masked_lm_has_only_pseudo_metrics(tmp_path):
    save_tiny_model("bert", tmp_path, transformers.AutoModelForMaskedLM, max_position_embeddings=20)
    result = hfkit.perplexity(TEXTS[0], tmp_path)
    assert all(key.startswith("pseudo_") for key in result.metrics)
    assert result.items[0]["tokens"] == len(build_tiny_tokenizer()(TEXTS[0]).input_ids) > 20


def test_perplexity_rejects_a_model_with_non_causal_attention(tmp_path):
    with pytest.raises(InputError, match="looks ahead"):
        hfkit.perplexity("a b", save_tiny_model("bert-generation", tmp_path))


def test_perplexity_rejects_a_checkpoint_without_an_lm_head(tmp_path):
    with pytest.raises(InputError, match="no weights for"):
        hfkit.perplexity("a b", save_tiny_model("bert", tmp_path, transformers.AutoModel))


def test_perplexity_does_not_modify_the_callers_model(capfd):
    model = build_tiny_model("gpt2").to(torch.bfloat16).train()
    before = repr(model), copy.deepcopy(model.state_dict())
    actual = hfkit.perplexity(TEXTS, model, tokenizer=build_tiny_tokenizer())
    assert (model.training, model.config._attn_implementation) == (True, "eager")
    assert repr(model) == before[0]
    torch.testing.assert_close(model.state_dict(), before[1], rtol=0, atol=0)
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert capfd.readouterr() == ("", "")
    model.float().eval()
    assert get_nlls(actual) == pytest.approx(
        [compute_reference_text_nll(model, build_tiny_tokenizer(), text).sum() for text in TEXTS]
    )


def test_perplexity_is_equal_for_lists_tables_and_paths(tiny_llama, tmp_path):
    import datasets

    dataframe = pandas.DataFrame({"id": range(len(TEXTS)), "lause": TEXTS})
    dataframe.to_parquet(tmp_path / "a.parquet")
    expected = hfkit.perplexity(TEXTS, tiny_llama)
    for source in (
        dataframe,
        dataframe["lause"],
        datasets.Dataset.from_pandas(dataframe),
        tmp_path / "a.parquet",
    ):
        actual = hfkit.perplexity(source, tiny_llama)
        assert actual.metrics == expected.metrics
        assert actual.data["fingerprint"] == expected.data["fingerprint"]


def test_load_lm_returns_a_reusable_model(tiny_lm):
    loaded_model, texts = hfkit.load_lm(tiny_lm), [" ".join(TEXTS * 2), *TEXTS]
    expected = get_nlls(hfkit.perplexity(texts, tiny_lm))
    for _ in range(2):
        assert get_nlls(hfkit.perplexity(texts, loaded_model)) == pytest.approx(expected)


def test_rank_sentences_recipe_ranks_the_grammatical_sentence_first(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "recipes/rank_sentences.py"))
    assert "cabinet are on the table" in capsys.readouterr().out.splitlines()[0]

"""A tokenizer that exists only as a SentencePiece model."""

import json

import pytest
import sentencepiece
import transformers
from tiny import TEXTS, build_tiny_model, compute_reference_nll

import hfkit


def test_perplexity_uses_the_sentencepiece_ids(tmp_path):
    model = build_tiny_model("llama")
    model.save_pretrained(tmp_path)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_prefix=str(tmp_path / "tokenizer"), vocab_size=340,
        model_type="bpe", byte_fallback=True, normalization_rule_name="identity", minloglevel=2,
    )  # fmt: skip
    config = {"tokenizer_class": transformers.LlamaTokenizer.__name__}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    processor = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    expected = [
        compute_reference_nll(model, processor.encode(text, add_bos=True)).sum() for text in TEXTS
    ]
    actual = [item["nll"] for item in hfkit.perplexity(TEXTS, tmp_path).items]
    assert actual == pytest.approx(expected, rel=1e-5)

"""Choices whose first token merges with the last token of the prompt."""

import string

import pytest
import transformers
from tiny import build_tiny_model, compute_reference_nll
from tokenizers import Tokenizer, models, pre_tokenizers

import hfkit

QUESTIONS = {"question": ["Red?"], "A": ["sky"], "B": ["rose"], "C": ["sea"], "answer": ["B"]}


@pytest.mark.parametrize(
    "merges",
    [[(":", "▁"), (":▁", "C")], [("▁", "C"), (":", "▁C")], [("▁", "C")]],
    ids=["all choices merge", "one choice merges", "no choice merges"],
)
def test_choices_are_scored_from_the_same_context(merges):
    tokens = ["<pad>", "<s>", "▁", *string.printable, *map("".join, merges)]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    tokenizer = transformers.TokenizersBackend(tokenizer_object=backend, bos_token="<s>")
    model, prompt = build_tiny_model("llama"), "Red?\nA. sky\nB. rose\nC. sea\nAnswer:"
    context_length = len(backend.encode(prompt)) - (len(merges) > 1)
    token_nlls = [
        compute_reference_nll(model, backend.encode(f"{prompt} {letter}").ids) for letter in "ABC"
    ]
    expected = [-nll[context_length - 1 :].sum() for nll in token_nlls]
    [item] = hfkit.evaluate((model, tokenizer), QUESTIONS, language="en").items
    assert item["log_likelihoods"] == pytest.approx(expected, abs=1e-3)

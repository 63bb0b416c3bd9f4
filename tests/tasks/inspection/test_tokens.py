"""`hfkit inspect tokens`."""

import transformers
from tiny import TEXTS

import hfkit


def test_compare_tokenizers_counts_tokens_per_word():
    model_ids = ["distilbert/distilgpt2", "distilbert/distilbert-base-uncased"]
    rows = hfkit.inspect("tokens", TEXTS[3], model_ids).tables[0].rows
    for model_id, row in zip(model_ids, rows, strict=True):
        token_count = len(transformers.AutoTokenizer.from_pretrained(model_id).tokenize(TEXTS[3]))
        assert row[2:4] == [token_count, round(token_count / 3, 2)]


def test_compare_tokenizers_renders_arabic_byte_tokens_right_to_left():
    html = hfkit.inspect("tokens", ["ذهب الولد", "Nokia"], "distilbert/distilgpt2").to_html()
    assert html.index('<p class="coloured" dir="rtl">') < html.index('class="coloured" dir="ltr"')

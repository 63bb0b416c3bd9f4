"""Tiny encoder-decoder models, each with the tokenizer class of its model family."""

import io
import json

import sentencepiece
import torch
import transformers
from tiny import TEXTS

SIZES = {
    "d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64, "encoder_attention_heads": 4, "decoder_attention_heads": 4,
    "max_position_embeddings": 128, "dropout": 0.0, "attention_dropout": 0.0,
    "encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0,
}  # fmt: skip
CHARACTERS = sorted(set("".join(TEXTS).replace(" ", "▁") + "abcdefghijklmnopqrstuvwxyz"))
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]
FAMILIES = ["bart", "marian", "mbart", "mbart50", "nllb"]


def _build_marian_tokenizer(output_directory, language_tokens, languages):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, model_type="char", minloglevel=2,
        vocab_size=100, hard_vocab_limit=False,
    )  # fmt: skip
    (output_directory / "shared.spm").write_bytes(model.getvalue())
    tokens = ["</s>", "<unk>", *CHARACTERS, *language_tokens, "<pad>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    (output_directory / "vocab.json").write_text(json.dumps(vocabulary))
    files = (str(output_directory / name) for name in ("shared.spm", "shared.spm", "vocab.json"))
    return transformers.MarianTokenizer(*files, source_lang=languages[0], target_lang=languages[1])


def save_seq2seq(family, output_directory, language_tokens=(), languages=("fi", "en")):
    """Save a tiny model and its tokenizer, and return `output_directory` as a string.

    `language_tokens` (such as ">>fin<<") and the (source, target) `languages` apply to Marian.
    """
    output_directory.mkdir(exist_ok=True)
    vocabulary = {token: index for index, token in enumerate([*SPECIAL_TOKENS, *CHARACTERS, "Ġ"])}
    unigram_vocabulary = [(token, -1.0) for token in vocabulary]
    tokenizer = {
        "bart": lambda: transformers.BartTokenizer(vocabulary, []),
        "marian": lambda: _build_marian_tokenizer(output_directory, language_tokens, languages),
        "mbart": lambda: transformers.MBartTokenizer(unigram_vocabulary),
        "mbart50": lambda: transformers.MBart50Tokenizer(unigram_vocabulary),
        "nllb": lambda: transformers.NllbTokenizer(vocabulary, []),
    }[family]()
    start_token_id = tokenizer.pad_token_id if family == "marian" else tokenizer.eos_token_id
    model_type = {"mbart50": "mbart", "nllb": "m2m_100"}.get(family, family)
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id, eos_token_id=tokenizer.eos_token_id,
        forced_eos_token_id=tokenizer.eos_token_id, decoder_start_token_id=start_token_id,
        init_std=0.3, **SIZES,
    )  # fmt: skip
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    # Scale the EOS logit, so that some outputs end before max_length.
    model.get_output_embeddings().weight.data[tokenizer.eos_token_id] *= 1.5
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    return str(output_directory)


def generate_reference_texts(name, texts, limit=None, languages=None, **options):
    """Decode each text unbatched with `model.generate`, to at most `limit` tokens.

    `languages` holds keywords of the tokenizer, and `options` those of `generate`.
    """
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **languages or {})
    outputs = []
    for text in texts:
        inputs = tokenizer(text, return_tensors="pt")
        max_length = limit or 1 << (2 * inputs.input_ids.shape[1] + 15).bit_length()
        output_ids = model.generate(**inputs, max_length=max_length, **options)
        outputs.append(" ".join(tokenizer.decode(output_ids[0], skip_special_tokens=True).split()))
    return outputs

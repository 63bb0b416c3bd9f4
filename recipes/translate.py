"""Train a translation model from scratch, or fine-tune the pretrained --model.

    accelerate launch recipes/translate.py
    accelerate launch recipes/translate.py --data ./multi30k --source de --target en
    accelerate launch recipes/translate.py --data pairs.tsv --model google-t5/t5-small

The first command trains Finnish to English on Tatoeba. Copy this file and edit it: SIZES and
build_model() define the whole architecture.
"""

from typing import Any

import hfkit
from hfkit.cli import Destination, define_command, run
from hfkit.cli.options import RANDOM_LIMIT
from hfkit.errors import check_choice
from hfkit.options import Option, select_keywords

SIZES = {
    # Encoder layers contribute more to quality, and decoder layers are slower: hence 3 and 2.
    "small": {"vocabulary": 12_000, "width": 192, "heads": 4, "encoder": 3, "decoder": 2},
    "large": {"vocabulary": 32_000, "width": 512, "heads": 8, "encoder": 6, "decoder": 6},
}


def build_model(texts: list[str], size: dict[str, int], seed: int) -> tuple[Any, Any]:
    """Return a randomly initialized Transformer, and a joint tokenizer trained on `texts`."""
    import transformers

    tokenizer = hfkit.train_tokenizer(texts, size["vocabulary"])
    # Pegasus is the original Transformer with pre-layer normalization, which keeps training stable
    # at a high learning rate. The encoder, the decoder and the LM head share one embedding matrix.
    config = transformers.PegasusConfig(
        vocab_size=len(tokenizer),
        d_model=size["width"],
        encoder_layers=size["encoder"],
        decoder_layers=size["decoder"],
        encoder_attention_heads=size["heads"],
        decoder_attention_heads=size["heads"],
        encoder_ffn_dim=3 * size["width"],
        decoder_ffn_dim=3 * size["width"],
        max_position_embeddings=256,
        init_std=0.4 * size["width"] ** -0.5,  # a small initialization converges much faster
        dropout=0.1,
        activation_function="relu",
        scale_embedding=True,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=tokenizer.pad_token_id,
        forced_eos_token_id=None,
        normalize_before=True,  # this and the next only describe Pegasus to CTranslate2
        normalize_embedding=False,
    )
    transformers.set_seed(seed)
    return transformers.PegasusForConditionalGeneration(config), tokenizer


@define_command(
    hfkit.load_pairs,
    hfkit.train_translator,
    exclude=["pairs", "or_sample"],
    model=Option("A pretrained model to fine-tune.", default=None),
    size=Option("The size of a new model: small, or large for a GPU.", default="small"),
    limit=RANDOM_LIMIT,
)
def main(destination: Destination, model: Any, size: str, **options: Any) -> None:
    """Train, evaluate and save a translation model. By default, Finnish to English from scratch."""
    check_choice("--size", size, SIZES)
    data_keywords = select_keywords(hfkit.load_pairs, options)
    pairs = hfkit.load_pairs(**data_keywords, or_sample=not options["out"])
    model = model or build_model(pairs.texts, SIZES[size], options["seed"])
    training_keywords = select_keywords(hfkit.train_translator, options)
    destination.show(hfkit.train_translator(pairs, model, **training_keywords))


if __name__ == "__main__":
    run(main)

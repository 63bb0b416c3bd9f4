"""Views of a model's attention, hidden states, fill-mask predictions and tokenization."""

from collections.abc import Sequence
from typing import Any

from hfkit.data.formats.tables import to_list
from hfkit.data.language import resolve_language
from hfkit.data.language_pair import LanguagePair
from hfkit.engine.defaults import ENCODERS, get_default_encoder
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.errors import InputError, check_limit
from hfkit.evaluation.builder import build_result
from hfkit.options import MODEL_KEYWORDS, ModelOptions, accept_keywords
from hfkit.results import Figure, Result, Table, describe_data
from hfkit.tasks.inspection.inputs import MASK, find_word_spans, normalize_view_texts

_DEFAULT_TOKENIZERS = (
    *ENCODERS["sts"].values(),
    "openai-community/gpt2",
    "FacebookAI/xlm-roberta-base",
)


@accept_keywords(MODEL_KEYWORDS)
def inspect(
    view: str,
    texts: str | Sequence[str],
    model: Any = None,
    *,
    layer: int | None = None,
    head: int | None = None,
    top: int = 10,
    source_lang: str | None = None,
    target_lang: str | None = None,
    language: str | None = None,
    **options: Any,
) -> Result:
    """Return the tables and plots of a `view`: `attention`, `senses`, `mask` or `tokens`.

    For `senses`, the first of `texts` is the word. For `mask`, `top` is the number of fill-mask
    predictions. For `tokens`, `model` can be a list.
    """
    texts = normalize_view_texts(view, texts)
    check_limit(top, "--top")
    model_options = ModelOptions(**options)
    data = describe_data("the given texts", texts)
    parts: Sequence[Table | Figure | str]
    if view == "tokens":
        from hfkit.tasks.inspection.tokens import compare_tokenizers

        models = to_list(model) or list(_DEFAULT_TOKENIZERS)
        parts = compare_tokenizers(models, texts, model_options)
        return build_result("inspect", data, parts=parts, libraries=["transformers"])

    if isinstance(model, list) and len(model) > 1:
        raise InputError(f"hfkit inspect {view} takes one --model, got {len(model)}.")
    model = model[0] if isinstance(model, list) else model
    notes = list[str]()
    if model is None:
        unmasked_texts = [MASK.sub("", text) for text in texts]
        language, notes = resolve_language(language, unmasked_texts, for_model=True)
        model = get_default_encoder("sts", language)
    model = resolve_checkpoint(model, model_options)
    spans, span_notes = find_word_spans(texts[0], texts[1:] if view == "senses" else [])

    from hfkit.tasks.inspection import attention, word_senses

    if view == "attention":
        pair = LanguagePair.from_options(source_lang, target_lang)
        parts = attention.build_attention_heatmaps(model, texts, layer, head, pair, model_options)
    elif view == "senses":
        parts = word_senses.compare_word_senses(model, texts[1:], spans, model_options)
    else:
        parts = word_senses.fill_masks(model, list(map(MASK.split, texts)), top, model_options)
    return build_result("inspect", data, parts=parts, notes=notes + span_notes)

"""Training an encoder-decoder model on a parallel corpus with Seq2SeqTrainer."""

import copy
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import transformers

from hfkit.data.examples import Example
from hfkit.data.language import split_sentences
from hfkit.engine.loading.models import LoadedModel, copy_for_training
from hfkit.engine.loading.tokenizers import get_tokenizer_settings
from hfkit.engine.training_patches import MASKED_LOGIT
from hfkit.inference.seq2seq import DecodingConfig, load_seq2seq
from hfkit.inference.seq2seq_prompts import (
    SOURCE,
    TARGET,
    Seq2SeqPromptConfig,
    resolve_prompt_config,
)
from hfkit.options import ModelOptions
from hfkit.results import describe_data
from hfkit.tasks.seq2seq.data import ParallelCorpus
from hfkit.tasks.seq2seq.evaluate import TASK, evaluate_run
from hfkit.training.arguments import TrainingDefaults, get_finetuning_defaults
from hfkit.training.audit import AuditOptions
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.next_token import EVAL_METRIC_NAMES, build_next_token_components
from hfkit.training.spec import (
    PreparedRun,
    Row,
    TrainerComponents,
    TrainingSpec,
    build_trainer,
    build_training_tokenizer,
)
from hfkit.training.tokenizer_training import update_case_rules

_PAIR_BUDGET = 280_000  # training pairs over all epochs, for a model trained from scratch
_LEARNING_RATES = {"t5": 3e-4, "mt5": 3e-4, "umt5": 3e-4}  # T5's weights are unusually large
_USAGE_TEMPLATE = """from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

model = AutoModelForSeq2SeqLM.from_pretrained(MODEL_PATH)
tokenizer = AutoTokenizer.from_pretrained(MODEL_PATH)
ids = model.generate(**tokenizer({prefix}"…", return_tensors="pt"))  # {direction}
print(tokenizer.decode(ids[0], skip_special_tokens=True))"""


def prepare_run(
    corpus: ParallelCorpus,
    model: Any,
    options: ModelOptions,
    overrides: dict[str, Any],
    max_length: int | None,
    decoding: DecodingConfig,
    seed: int = 0,
) -> PreparedRun:
    """Tokenize `corpus` and build the Trainer for a copy of `model`.

    `model` is a Checkpoint or a loaded model; one that was built from a config is trained from
    scratch. `overrides` are the user's fields of Seq2SeqTrainingArguments. `seed` seeds the
    evaluation.
    """
    loaded = load_seq2seq(model, options)
    from_scratch = not loaded.model.config.name_or_path and loaded.caller_owned
    loaded = replace(loaded, tokenizer=build_training_tokenizer(loaded, max_length))
    update_case_rules(loaded.tokenizer, (pair.texts[1] for pair in corpus.train))
    prompt_config = resolve_prompt_config(loaded, corpus.direction, decoding.prefix, [], True)
    base_model = None if from_scratch else model
    tokenizer, prefix = prompt_config.tokenizer, prompt_config.prefix
    train_rows, truncated_count = _build_rows(prompt_config, corpus.train)
    validation_rows, _ = _build_rows(prompt_config, corpus.validation)
    model = _build_trainable_model(loaded, prompt_config, train_rows, decoding.beams)

    source, target = corpus.direction.codes
    settings = {
        "task": TASK,
        "language": list(dict.fromkeys((source, target))),
        "direction": asdict(prompt_config.direction),
        "prefix": prefix,
        "model": loaded.model_info,
        "from_scratch": from_scratch,
        "max_length": tokenizer.model_max_length,
        **get_tokenizer_settings(tokenizer),
        "beams": decoding.beams,
    }
    notes = []
    if from_scratch:
        model.config.hfkit["split_above"] = _compute_split_threshold(corpus.train, train_rows)
        vocabulary = describe_data("", sorted(tokenizer.get_vocab().items()))["fingerprint"]
        settings |= {"config": loaded.model.config.to_diff_dict(), "vocabulary": vocabulary}
        notes.append(f"The new model has {model.num_parameters():,} parameters.")

    def build_components(arguments: Any) -> TrainerComponents:
        use_muon = from_scratch and "optim" not in overrides
        components = build_next_token_components(
            model,
            tokenizer,
            train_rows,
            validation_rows,
            arguments,
            use_muon=use_muon,
            group_by_length="train_sampling_strategy" not in overrides,
            target_token_ids=_prepare_lm_head(model, train_rows + validation_rows, from_scratch),
            trainer_class=transformers.Seq2SeqTrainer,
        )
        optimizer = "muon" if use_muon else arguments.optim.value
        return replace(components, settings={"optimizer": optimizer})

    copy_count = sum(len(set(pair.key)) == 1 for pair in corpus.train)
    checks = [("targets that equal their source", copy_count, "kept")]
    usage_code = _USAGE_TEMPLATE.format(
        prefix=f"{prefix!r} + " if prefix else "", direction=corpus.direction
    )
    pipeline_tag = "summarization" if corpus.direction.summarize else "translation"
    spec = TrainingSpec(
        task=TASK,
        data=corpus,
        tokenizer=tokenizer,
        row_lengths=[len(row["input_ids"]) + len(row["labels"]) for row in train_rows],
        defaults=_get_defaults(len(train_rows), model.config.model_type, from_scratch),
        arguments_class=transformers.Seq2SeqTrainingArguments,
        eval_metric_names=EVAL_METRIC_NAMES,
        build_components=build_components,
        evaluate_model=lambda run: evaluate_run(corpus, run, base_model, options, decoding, seed),
        audit=AuditOptions(None if from_scratch else source or "", truncated_count, checks),
        settings=settings,
        notes=notes,
        usage=ModelCardUsage(pipeline_tag, usage_code),
    )
    return build_trainer(spec, overrides, options)


def _get_defaults(row_count: int, model_type: str, from_scratch: bool) -> TrainingDefaults:
    if not from_scratch:
        learning_rate = _LEARNING_RATES.get(model_type, 3e-5)
        return replace(get_finetuning_defaults(row_count, learning_rate), batch_size=16)
    return TrainingDefaults(
        batch_size=min(192, max(16, row_count // 128)),
        epochs=min(40, max(2, round(_PAIR_BUDGET / row_count))),
        learning_rate=7e-3,
        extra_kwargs={"label_smoothing_factor": 0.1, "weight_decay": 0.1, "adam_beta2": 0.98},
    )


def _compute_split_threshold(pairs: list[Example], rows: list[Row]) -> int:
    """Return the source length above which a new model translates better sentence by sentence."""
    sample = pairs[:: 1 + len(pairs) // 2000]
    if np.mean([len(split_sentences(pair.texts[0])) > 1 for pair in sample]) < 0.05:
        return 1  # it is trained on almost no multi-sentence input
    return int(np.quantile([len(row["input_ids"]) for row in rows], 0.99))


def _prepare_lm_head(model: Any, rows: list[Row], from_scratch: bool) -> np.ndarray | None:
    """Return the target token ids to which the LM head is restricted, or None for all tokens.

    Only a new model with a `final_logits_bias`, which masks the other tokens, is restricted. In a
    pretrained model, unmask any target token that an earlier run masked.
    """
    if (bias := getattr(model, "final_logits_bias", None)) is None:
        return None
    token_ids = np.unique(np.concatenate([row["labels"] for row in rows]))
    if from_scratch:
        return token_ids
    bias[0, token_ids] *= bias[0, token_ids] > MASKED_LOGIT
    return None


def _build_rows(prompt_config: Seq2SeqPromptConfig, pairs: list[Example]) -> tuple[list[Row], int]:
    """Return the rows of `pairs`, and the number of rows that were truncated."""
    max_length = prompt_config.tokenizer.model_max_length
    sources, is_source_truncated = prompt_config.encode_truncated(
        [pair.texts[0] for pair in pairs], SOURCE, max_length
    )
    targets, is_target_truncated = prompt_config.encode_truncated(
        [pair.texts[1] for pair in pairs], TARGET, max_length
    )
    start_ids = np.array([prompt_config.decoder_start_token_id], np.int32)
    rows = [
        {
            "input_ids": source,
            "labels": target,
            "decoder_input_ids": np.concatenate([start_ids, target[:-1]]),
        }
        for source, target in zip(sources, targets, strict=True)
    ]
    return rows, sum(map(max, is_source_truncated, is_target_truncated))


def _build_trainable_model(
    loaded: LoadedModel, prompt_config: Seq2SeqPromptConfig, rows: list[Row], beam_count: int
) -> Any:
    """Return a copy of the model, with the generation config that a plain `generate` needs."""
    config, tokenizer = copy.deepcopy(loaded.model.config), prompt_config.tokenizer
    for name in ("encoder_layerdrop", "decoder_layerdrop"):
        if hasattr(config, name):  # DDP would wait for the gradients of a skipped layer
            setattr(config, name, 0.0)
    config.hfkit = {"direction": asdict(prompt_config.direction), "prefix": prompt_config.prefix}
    model = copy_for_training(type(loaded.model), config, loaded.model.state_dict())
    for module in model.modules():
        if "Sinusoidal" in type(module).__name__:  # these embeddings get no gradient
            module.requires_grad_(False)
    max_target_length = max(len(row["labels"]) for row in rows)
    # The previous generation settings, such as min_length, were tuned for other data.
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=prompt_config.decoder_start_token_id,
        forced_bos_token_id=prompt_config.forced_bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        bad_words_ids=loaded.model.generation_config.bad_words_ids,
        num_beams=beam_count,
        max_length=min(tokenizer.model_max_length, 2 * max_target_length + 16),
        no_repeat_ngram_size=3 if prompt_config.direction.summarize else None,
    )
    return model

"""Training small language models and their tokenizers from scratch."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import transformers

from hfkit import progress
from hfkit.data.corpus import TextCorpus
from hfkit.engine.tokenization import tokenize
from hfkit.errors import InputError
from hfkit.inference.windows import CausalWindows
from hfkit.options import ModelOptions
from hfkit.results import Result
from hfkit.scratch import gpt, mlp, ngram
from hfkit.tasks.language_modeling.from_scratch.config import DEFAULT_GPT_WIDTH, ScratchLmConfig
from hfkit.tasks.language_modeling.from_scratch.evaluate import evaluate_run, rank_results
from hfkit.training.arguments import TrainingDefaults
from hfkit.training.audit import AuditOptions
from hfkit.training.cuda_graphs import IGNORE_INDEX
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.next_token import EVAL_METRIC_NAMES, build_next_token_components
from hfkit.training.pipeline import run_training
from hfkit.training.run_directory import (
    RunDirectory,
    finalize_run,
    lock_run_directory,
    remove_model,
)
from hfkit.training.spec import Row, TrainerComponents, TrainingSpec, build_trainer, save_pretrained
from hfkit.training.tokenizer_training import train_lossless_tokenizer

_USAGE = ModelCardUsage(
    "text-generation",
    "import hfkit.scratch  # registers the architecture\n"
    "from transformers import AutoModelForCausalLM\n\n"
    "model = AutoModelForCausalLM.from_pretrained(MODEL_PATH)",
)
_CHARACTER_BUDGET = 3_000_000  # over all epochs: a few minutes on a laptop
_TOKENS_PER_STEP = 1024
_MLP_STRIDE = 64  # labels per training row


def train_models(
    configs: list[ScratchLmConfig],
    corpus: TextCorpus,
    overrides: dict[str, Any],
    options: ModelOptions,
    run: RunDirectory,
    dry_run: bool,
    seed: int,
) -> Result:
    """Train one model in `run`, or several in its subdirectories and rank them.

    `overrides` are the user's fields of TrainingArguments. `seed` seeds the ranking's paired tests.
    """
    if len(configs) == 1:
        return _train_model(configs[0], corpus, overrides, options, run, dry_run)
    results = (  # lazy, so that training starts only under the lock
        _train_model(
            config, corpus, overrides, options, replace(run, path=run.path / config.name), dry_run
        )
        for config in configs
    )
    if dry_run:
        previews = list(results)
        notes = dict.fromkeys(note for preview in previews for note in preview.notes)
        return replace(previews[0], notes=list(notes))
    if progress.get_world_size() > 1:
        raise InputError("Under a launcher, train one model at a time.")
    names = [config.name for config in configs]
    settings = {"task": "lm", "parts": names, "models": list(map(asdict, configs))}
    with lock_run_directory(run, settings):
        result = rank_results(dict(zip(names, results, strict=True)), seed)
        remove_model(run)
        model_card = f"# {run.path.resolve().name}\n\nEach subdirectory holds one model.\n"
        finalize_run(run, result, model_card, public_notes=[])
    progress.log_info(f"The report on all the models is {run.report}/index.html")
    return result


def _train_model(
    config: ScratchLmConfig,
    corpus: TextCorpus,
    overrides: dict[str, Any],
    options: ModelOptions,
    run: RunDirectory,
    dry_run: bool,
) -> Result:
    """Train the model of `config` in `run`, and return its test result."""
    # Only the alphabet comes from the held-out splits: without it their likelihood is undefined.
    alphabet = {char for split in corpus.splits for char in "".join(corpus.get_texts(split))}
    tokenizer = train_lossless_tokenizer(corpus.get_texts("train"), config.tokenizer, alphabet)
    eos_ids = np.array([tokenizer.eos_token_id], np.int32)
    train_sequences, validation_sequences = (
        [np.concatenate([t.ids, eos_ids]) for t in tokenize(tokenizer, texts)] if texts else []
        for texts in map(corpus.get_texts, ("train", "validation"))
    )
    seed, is_neural = overrides["seed"], config.arch != "ngram"
    transformers.set_seed(seed)
    model = _build_model(config, len(tokenizer), train_sequences)
    model.config.hfkit = {"end_token": True, "is_list": corpus.is_list}
    train_rows = _build_rows(model, train_sequences) if is_neural else []
    row_lengths = [len(row["input_ids"]) for row in train_rows]

    def build_components(arguments: Any) -> TrainerComponents:
        if not is_neural:
            return TrainerComponents({}, partial(save_pretrained, model.cpu, tokenizer))
        return build_next_token_components(
            model,
            tokenizer,
            train_rows,
            _build_rows(model, validation_sequences),
            arguments,
            use_muon="optim" not in overrides,
            # A batch of list items of equal length would bias the EOS prediction to that length.
            group_by_length=not corpus.is_list and "train_sampling_strategy" not in overrides,
        )

    parameter_count = model.num_parameters()
    spec = TrainingSpec(
        task="perplexity",
        data=corpus,
        tokenizer=tokenizer,
        row_lengths=row_lengths,
        defaults=_get_defaults(corpus, row_lengths) if is_neural else None,
        eval_metric_names=EVAL_METRIC_NAMES,
        build_components=build_components,
        evaluate_model=partial(evaluate_run, corpus, len(alphabet), options, seed),
        audit=AuditOptions(language=None),
        settings={
            "task": "lm",
            "model": {"id": config.name, "revision": None},
            "from_scratch": True,
            "design": asdict(config),
            "arguments": {"seed": seed},  # build_trainer replaces this for a neural model
        },
        notes=[f"{config.name} has {len(tokenizer):,} tokens and {parameter_count:,} parameters."],
        usage=_USAGE,
    )
    return run_training(build_trainer(spec, overrides, options), run, dry_run)


def _build_model(config: ScratchLmConfig, vocab_size: int, sequences: list[np.ndarray]) -> Any:
    """Return a randomly initialized neural model, or the n-gram model fitted to `sequences`."""
    shape, shared_kwargs = config.shape, {"vocab_size": vocab_size, "context": config.context}
    if config.arch == "ngram":
        add_k = None if shape.add_k is None else float(shape.add_k)
        return ngram.fit_ngram_model(sequences, ngram.NgramConfig(add_k=add_k, **shared_kwargs))
    if config.arch == "mlp":
        # Without a hidden layer, smaller embeddings could not represent every count table.
        hidden_size = shape.width or (32 if shape.hidden else min(vocab_size, 256))
        return mlp.MlpForCausalLM(
            mlp.MlpConfig(hidden_size=hidden_size, intermediate_size=shape.hidden, **shared_kwargs)
        )
    # The embeddings of positions past the maximum sequence length would stay untrained.
    context = min(config.context, max(map(len, sequences)))
    return gpt.GptForCausalLM(
        gpt.GptConfig(
            vocab_size=vocab_size,
            context=context,
            max_position_embeddings=context + 1,
            hidden_size=shape.width or DEFAULT_GPT_WIDTH,
            num_hidden_layers=shape.layers,
            num_attention_heads=shape.heads,
            positions=shape.positions,
        )
    )


def _build_rows(model: Any, sequences: list[np.ndarray]) -> list[Row]:
    """Split `sequences` into the windows that perplexity uses, so each token is a label once."""
    context, is_gpt = model.config.context, isinstance(model, gpt.GptForCausalLM)
    max_length, stride = (context + 1, context) if is_gpt else (context + _MLP_STRIDE, _MLP_STRIDE)
    build_windows, rows = CausalWindows(max_length, stride, model.config.bos_token_id), []
    for token_ids in sequences:
        for window in build_windows(token_ids):
            labels = np.full(len(window.ids), IGNORE_INDEX)
            labels[window.output_positions] = token_ids[window.target_positions]
            rows.append({"input_ids": window.ids, "labels": labels})
    return rows


def _get_defaults(corpus: TextCorpus, row_lengths: list[int]) -> TrainingDefaults:
    character_count = sum(len(text) + 1 for text in corpus.get_texts("train"))
    batch_size = max(1, min(round(_TOKENS_PER_STEP / np.mean(row_lengths)), len(row_lengths) // 16))
    return TrainingDefaults(
        batch_size=batch_size,
        epochs=min(20, max(1, round(_CHARACTER_BUDGET / character_count))),
        learning_rate=6e-3,
        extra_kwargs={
            "weight_decay": 0.1,
            "adam_beta2": 0.98,
            "per_device_eval_batch_size": 4 * batch_size,
        },
    )

"""Evaluation of translations or summaries against their references and baselines."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hfkit.data.language import split_sentences
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.engine.tokenization import format_tokens
from hfkit.evaluation.builder import build_result
from hfkit.files import write_text
from hfkit.inference.attention_maps import compute_attention_maps
from hfkit.inference.seq2seq import DecodingConfig, Seq2SeqModel, load_translator, translate_lines
from hfkit.inference.seq2seq_prompts import SOURCE, TARGET
from hfkit.metrics.base import Corpus, MetricOptions
from hfkit.metrics.text import score_systems
from hfkit.options import ModelOptions
from hfkit.progress import is_main_process, truncate_text
from hfkit.results import Figure, Result, Table
from hfkit.tasks.seq2seq.data import ParallelCorpus
from hfkit.training.run_directory import RunDirectory

TASK = "translation"
_LISTED_OUTPUT_COUNT = 8
_LEAD_SENTENCE_COUNT = 3  # lead-3 is the standard baseline for summarization
_HEATMAP_SOURCE_LENGTH = 12  # the preferred token count of the source in the attention heatmap
_HEATMAP_MAX_LENGTH = 40


def evaluate_run(
    corpus: ParallelCorpus,
    run: RunDirectory,
    pretrained_model: Any,
    options: ModelOptions,
    decoding: DecodingConfig,
    seed: int,
) -> Result:
    """Score the model saved in `run`, and write its test outputs to the report directory.

    `pretrained_model` is the model that training started from, or None. It is a baseline.
    """
    sources, references = ([pair.texts[index] for pair in corpus.test] for index in (0, 1))
    notes: list[str] = []

    def translate(model: Any, name: str, add_note: Callable[[str], None]) -> SystemOutput:
        translator = load_translator(model, options, corpus.direction, decoding, sources, True)
        texts = list(translate_lines(translator, sources, add_note, len(sources)))
        return SystemOutput(name, texts, translator)

    baselines = (
        [translate(pretrained_model, "before training", lambda _: None)] if pretrained_model else []
    )
    output = translate(find_checkpoint(run.path, options), str(run.path), notes.append)
    if corpus.direction.summarize:
        leads = [" ".join(split_sentences(text)[:_LEAD_SENTENCE_COUNT]) for text in sources]
        baselines.append(SystemOutput(f"first {_LEAD_SENTENCE_COUNT} sentences", leads))
    else:
        baselines.append(SystemOutput("copy the source", sources))
    result = score_outputs(
        [output, *baselines], sources, [[text] for text in references], corpus.test_name, seed
    )
    if is_main_process():
        columns = {"sources": sources, "references": references, "hypotheses": output.texts}
        for name, texts in columns.items():
            lines = (" ".join(text.split()) + "\n" for text in texts)
            write_text(run.report / f"{name}.txt", "".join(lines))

    rows = [
        [truncate_text(texts[index], 200) for texts in (sources, output.texts, references)]
        for index in np.random.default_rng(seed).permutation(len(sources))[:_LISTED_OUTPUT_COUNT]
    ]
    assert output.translator
    return replace(
        result,
        tables=[Table("Random test rows", ["source", "output", "reference"], rows)],
        figures=_build_attention_heatmaps(output.translator, sources, output.texts),
        notes=notes + result.notes,
    )


def _build_attention_heatmaps(
    model: Seq2SeqModel, sources: list[str], outputs: list[str]
) -> list[Figure]:
    """Return the cross-attention of one example, or no plot if the model has no cross-attention."""
    prompt_config = model.prompt_config
    encoded = prompt_config.encode(sources[:200], SOURCE, _HEATMAP_MAX_LENGTH)
    index = int(np.argmin([abs(len(ids) - _HEATMAP_SOURCE_LENGTH) for ids in encoded]))
    source_ids = encoded[index].tolist()
    target_ids = prompt_config.encode([outputs[index]], TARGET, _HEATMAP_MAX_LENGTH)[0].tolist()
    decoder_input_ids = [prompt_config.decoder_start_token_id, *target_ids[:-1]]
    attentions = compute_attention_maps(model.runner, source_ids, decoder_input_ids)
    if "cross" not in attentions:
        return []
    # Many heads always attend to the last token. The head whose weights vary most across target
    # positions shows the alignment.
    weights = attentions["cross"]
    variation = weights.std(2).sum(2)
    layer, head = np.unravel_index(variation.argmax(), variation.shape)
    data = {
        "rows": format_tokens(prompt_config.tokenizer, target_ids),
        "columns": format_tokens(prompt_config.tokenizer, source_ids),
        "values": weights[layer, head].astype(float).round(3).tolist(),
        "x_axis": "source",
        "y_axis": "output",
        "quotes": True,
    }
    return [Figure("heatmap", f"Cross-attention, layer {layer + 1}, head {head + 1}", data)]


@dataclass(frozen=True)
class SystemOutput:
    """The hypotheses of a model or a baseline, one per source."""

    name: str
    texts: list[str]
    translator: Seq2SeqModel | None = None  # None for a baseline


def score_outputs(
    outputs: list[SystemOutput],
    sources: list[str],
    references: list[list[str]],
    data_name: str,
    seed: int,
) -> Result:
    """Score summaries with ROUGE, and translations with BLEU and chrF.

    The first of `outputs` must be a model's, and is tested against each other one.
    """
    assert outputs[0].translator
    is_summarization = outputs[0].translator.prompt_config.direction.summarize
    corpus = Corpus([output.texts for output in outputs], references)
    metrics = ["rouge"] if is_summarization else ["bleu", "chrf"]
    scored = score_systems(
        [output.name for output in outputs], corpus, metrics, MetricOptions(), True, seed
    )
    systems = []
    for system, output in zip(scored.systems, outputs, strict=True):
        if translator := output.translator:
            system = replace(
                system,
                model=translator.runner.loaded.model_info,
                settings=system.settings | translator.settings,
                signature=f"{system.signature}; {translator.signature}",
            )
        systems.append(system)
    for item, source in zip(systems[0].items, sources, strict=True):
        item["source"] = source
    return build_result(
        TASK,
        scored.describe_data(data_name),
        systems,
        tested_metrics={key: metric for key, metric in scored.metrics.items() if metric.is_primary},
        notes=scored.notes,
        libraries=("torch", "transformers", "sacrebleu"),
        seed=seed,
    )

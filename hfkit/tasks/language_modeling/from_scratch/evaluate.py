"""Evaluating saved language models on the test split, against a uniform baseline."""

import math
from dataclasses import replace

from hfkit import progress
from hfkit.data.corpus import TextCorpus
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.evaluation.builder import build_baseline_warnings, build_result
from hfkit.files import write_text
from hfkit.inference.language_models import TRAINING_ITEMS_FILE, load_language_model
from hfkit.metrics.perplexity import LOSS, get_metrics
from hfkit.options import ModelOptions
from hfkit.results import Estimate, Figure, Result, System, Table, describe_data
from hfkit.tasks.language_modeling.inputs import PerplexityOptions
from hfkit.tasks.language_modeling.perplexity import score_model
from hfkit.training.curves import VALIDATION_LOSS
from hfkit.training.run_directory import RunDirectory

_RANKING_KEY = "bits_per_char"  # the only metric that is comparable between tokenizers
_METRICS = {"loss": LOSS} | {key: get_metrics(False)[key] for key in ("perplexity", _RANKING_KEY)}
_TESTED_METRICS = {_RANKING_KEY: _METRICS[_RANKING_KEY]}


def evaluate_run(
    corpus: TextCorpus, alphabet_size: int, options: ModelOptions, seed: int, run: RunDirectory
) -> Result:
    """Score the model in `run` against a uniform distribution over the alphabet and EOS.

    Also write the test texts and, for a list of items, the items that `generate` marks as not new.
    """
    texts = corpus.get_texts("test")
    runner = load_language_model(find_checkpoint(run.path, options), None, options)
    [system] = score_model(runner, dict(enumerate(texts)), PerplexityOptions(seed=seed)).systems
    system = replace(system, metrics={"parameters": Estimate(runner.loaded.model.num_parameters())})
    uniform_items = [
        {key: item[key] for key in ("id", "chars")}
        | {"tokens": len(text) + 1, "nll": (len(text) + 1) * math.log(alphabet_size + 1)}
        for item, text in zip(system.items, texts, strict=True)
    ]
    signature = f"baseline:uniform over {alphabet_size} characters and the end"
    baseline = System("uniform", None, {}, signature, {"parameters": Estimate(0)}, uniform_items)
    if progress.is_main_process():
        if not any("\n" in text for text in texts):  # `hfkit perplexity` reads one text per line
            write_text(run.report / "test.txt", "".join(f"{text}\n" for text in texts))
        if corpus.is_list:
            all_texts = (text for split in corpus.splits for text in corpus.get_texts(split))
            write_text(run.path / TRAINING_ITEMS_FILE, "".join(f"{text}\n" for text in all_texts))
    return build_result(
        "perplexity",
        describe_data(corpus.test_name, texts),
        [system, baseline],
        metrics=_METRICS,
        tested_metrics=_TESTED_METRICS,
        notes=["The loss is in nats per token. EOS counts as a token, but not as a character."],
        seed=seed,
    )


def rank_results(results: dict[str, Result], seed: int) -> Result:
    """Merge the results of `evaluate_run`, by model name, into a ranking by bits per character."""
    first_result = next(iter(results.values()))
    systems = [replace(result.systems[0], name=name) for name, result in results.items()]
    systems.sort(key=lambda system: system.metrics[_RANKING_KEY].value or 0)
    curves = [
        series | {"name": name}
        for name, result in results.items()
        for plot in result.figures
        for series in plot.data.get("series", ())
        if series["name"] == VALIDATION_LOSS
    ]
    plot = Figure("curve", "Validation loss", {"series": curves, "x_axis": "step"})
    return build_result(
        first_result.task,
        first_result.data,
        [*systems, first_result.systems[1]],
        tested_metrics=_TESTED_METRICS,
        pairing="adjacent",
        parts=[
            *_merge_nonoverlap_tables(results),
            *(table for table in first_result.tables if table.page_only),
            *([plot] if curves else []),
        ],
        notes=[
            *(
                note
                for note in first_result.notes
                if all(note in r.notes for r in results.values())
            ),
            *(
                f"{name}: {warning}"
                for name, result in results.items()
                for warning in build_baseline_warnings(result, _METRICS)
            ),
            "Ranked by bits per character: loss and perplexity depend on the tokenizer.",
        ],
        seed=seed,
    )


def _merge_nonoverlap_tables(results: dict[str, Result]) -> list[Table]:
    """Merge the models' tables on the unseen test rows, if they have them, into one."""
    tables = {
        name: result.tables[0]
        for name, result in results.items()
        if result.tables[0].columns[0] == "system"
    }
    rows = [[name, *table.rows[0][1:]] for name, table in tables.items()]
    return [replace(table, rows=[*rows, table.rows[1]]) for table in list(tables.values())[:1]]

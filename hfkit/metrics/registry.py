"""The registry of text metrics, and the metrics of the commands that have no TaskSpec."""

from collections.abc import Callable, Collection
from importlib import import_module
from types import ModuleType

from hfkit.errors import InputError
from hfkit.metrics import perplexity, word_vectors
from hfkit.metrics.base import MetricOptions
from hfkit.results import System
from hfkit.stats import Metric

# (Result.task, system) -> the definitions of the metrics that are computable from its items
MetricLookup = Callable[[str, System], dict[str, Metric]]

# Maps a value of --metric to its module in this package. The module names are keys of `settings`
# in stored results, so they cannot change.
TEXT_METRICS = {
    "bleu": "bleu",
    "chrf": "chrf",
    "chrf++": "chrf",
    "ter": "ter",
    **dict.fromkeys(("rouge1", "rouge2", "rougeL", "rougeLsum", "rougeS"), "rouge"),
    "meteor": "meteor",
    "bertscore": "bertscore",
    **dict.fromkeys(("exact_match", "token_f1", "numeric_match"), "answers"),
}
# Maps each metric-specific field of MetricOptions to the modules that read it.
_MODULES_BY_OPTION = {
    "lowercase": ("bleu", "chrf"),
    "tokenize": ("bleu", "meteor"),
    "stem": ("rouge", "meteor"),
    "chrf_beta": ("chrf",),
    **dict.fromkeys(("smooth", "smooth_value", "max_order"), ("bleu",)),
    **dict.fromkeys(("ter_case_sensitive", "ter_normalized"), ("ter",)),
    **dict.fromkeys(("rouge_tokenizer", "skip"), ("rouge",)),
    **dict.fromkeys(("model", "layer", "idf", "rescale"), ("bertscore",)),
}
DEFAULT_METRICS = ("bleu", "chrf", "rouge")
_ALIASES = {name.lower().replace("_", ""): [name] for name in TEXT_METRICS} | {
    "rouge": ["rouge1", "rouge2", "rougeL", "rougeLsum"],
    "bertscoref1": ["bertscore"],
}


def import_text_metric(module_name: str) -> ModuleType:
    """Import a text metric's module on demand, since its dependencies are slow to import."""
    return import_module(f"hfkit.metrics.{module_name}")


def group_by_module(metrics: list[str]) -> dict[str, list[str]]:
    """Return the canonical names of `metrics`, grouped by the module that computes them.

    An entry can list several names, separated by commas or spaces. Case, hyphens and underscores
    are ignored. An empty list selects DEFAULT_METRICS.
    """
    names_by_module: dict[str, list[str]] = {}
    for entry in metrics or DEFAULT_METRICS:
        if entry.startswith("evaluate:"):
            names_by_module.setdefault("modules", []).append(entry)
            continue
        for alias in entry.replace(",", " ").split() or [entry]:
            if not (names := _ALIASES.get(alias.lower().replace("-", "").replace("_", ""))):
                raise InputError(
                    f"There is no metric {alias!r}. Choose from: rouge, {', '.join(TEXT_METRICS)}; "
                    "or run a module of the evaluate library with evaluate:ID."
                )
            names_by_module.setdefault(TEXT_METRICS[names[0]], []).extend(names)
    return {module: list(dict.fromkeys(names)) for module, names in names_by_module.items()}


def describe_unused_options(options: MetricOptions, module_names: Collection[str]) -> list[str]:
    """Return a note for each non-default option that none of `module_names` reads."""
    return [
        f"--{option.replace('_', '-')} had no effect: it applies only to {' and '.join(modules)}."
        for option, modules in _MODULES_BY_OPTION.items()
        if getattr(options, option) != getattr(MetricOptions, option)
        and set(modules).isdisjoint(module_names)
    ]


def get_command_metrics(task: str, system: System) -> dict[str, Metric]:
    """Return the definitions of the text metrics, perplexities or word-vector metrics of `system`.

    `task` is that of its Result. `hfkit.tasks.registry.get_system_metrics` covers every task.
    """
    metrics = {}
    if task == "words":
        metrics = word_vectors.ANALOGY_METRICS | word_vectors.PAIR_METRICS
    if task == "perplexity":
        metrics = perplexity.get_metrics("pseudo_perplexity" in system.metrics)
        metrics["loss"] = perplexity.LOSS
    for module_name in {*TEXT_METRICS.values(), "modules"} & system.settings.keys():
        metrics |= import_text_metric(module_name).get_metrics(system.settings[module_name])
    return {key: metrics[key] for key in system.metrics if key in metrics}

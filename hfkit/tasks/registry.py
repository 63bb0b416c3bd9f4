"""The tasks of `finetune`, `evaluate` and `predict`. A new task is a package and a row of TASKS.

A row refers to its package by import path, so importing this module loads no task and no torch.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, Literal

from hfkit.engine.defaults import ANY_LANGUAGE, ENCODERS
from hfkit.engine.loading.checkpoints import get_architecture, resolve_checkpoint
from hfkit.errors import InputError, check_choice
from hfkit.inference.generation_options import GenerationOptions
from hfkit.options import get_options
from hfkit.results import System
from hfkit.training.redaction import Allowlist

Stage = Literal["train", "evaluate", "predict"]


@dataclass(frozen=True)
class LazyFunction:
    """A function at `path`, written `module:name`, that is imported when it is called."""

    path: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return resolve_name(self.path)(*args, **kwargs)


_load_labeled_dataset = LazyFunction("hfkit.data.labeled:load_labeled_dataset")
_load_classification_dataset = partial(_load_labeled_dataset, sentiment=False)


@dataclass(frozen=True)
class TaskSpec:
    """What the public functions need to know about a task.

    A task supports each stage (`train`, `evaluate`, `predict`) whose function is set. Only the
    modules of those three may import torch: the other functions run before it loads.
    """

    name: str
    description: str
    aliases: Collection[str] = ()
    head: str | None = None  # the suffix of the AutoModelFor* class; None for no task head
    options: Collection[str] = ()  # the task-specific keywords that it accepts

    result_task: str | None = None  # the `task` of its Results, if that is not `name`
    # The `module:name` of a dict of Metrics, or of a function from a system's settings to one.
    # `compare` imports it, so the module must not import torch.
    metrics: str | None = None

    # (FinetuneConfig) -> PreparedRun
    train: Callable[..., Any] | None = None
    allowlist: Allowlist = field(default_factory=Allowlist)  # what its runs add outside report/
    default_models: Mapping[str, str] = field(default_factory=dict)  # by language code
    default_data: str | None = None
    sample: str = "sentiment"  # the file in data/samples/ that `--data sample` reads
    # (RawDataset, test RawDataset or None, ColumnOptions, limit=, seed=) -> DatasetSplits
    load_dataset: Callable[..., Any] = _load_classification_dataset
    # (data, ReadOptions) -> RawDataset, or None to use the generic reader
    read_files: Callable[..., Any] | None = None
    # (data, test, ColumnOptions, ReadOptions, limit, seed, **task-specific keywords) ->
    # DatasetSplits. It replaces the two functions above, for data that is not only tables.
    load_splits: Callable[..., Any] | None = None
    default_tune: str = "full"  # `auto` leaves the choice to the task
    parse_training_file: Callable[..., Any] | None = None  # (TextFile) -> Table or None
    resolve_model: Callable[..., Any] = resolve_checkpoint  # (model, ModelOptions)

    # (EvaluateConfig) -> Result
    evaluate: Callable[..., Any] | None = None
    compares_models: bool = False  # `evaluate` takes any number of models, and resolves them

    # (model, ModelOptions, text column count, **task-specific keywords) -> Predictor
    predict: Callable[..., Any] | None = None
    parse_prediction_file: Callable[..., Any] | None = None  # (TextFile) -> Table or None
    # (Table, the columns that `text` names) -> the indices of the input columns
    select_columns: Callable[..., Any] = LazyFunction("hfkit.data.examples:select_text_columns")

    def get_function(self, stage: Stage) -> Callable[..., Any]:
        """Return the function of a stage that the task supports."""
        return getattr(self, stage)

    def get_default_model(self, language: str) -> str:
        """Return the Hub id of the pretrained model for the code `language`."""
        if not self.default_models:
            raise InputError(f"The task {self.name} has no default model. Set --model.")
        return self.default_models.get(language, self.default_models[ANY_LANGUAGE])

    def check_options(self, **keywords: Any) -> dict[str, Any]:
        """Return the `keywords` that are not None. Raise InputError if one is not accepted."""
        set_keywords = {name: value for name, value in keywords.items() if value is not None}
        for name in set_keywords:
            if name not in self.options:
                task_names = ", ".join(task.name for task in TASKS.values() if name in task.options)
                raise InputError(
                    f"--{name.replace('_', '-')} does not apply to the task {self.name} "
                    f"({self.description}). The tasks that accept it: {task_names}."
                )
        return set_keywords


_parse_squad = LazyFunction("hfkit.tasks.qa.data:parse_squad")
_CLASSIFY = TaskSpec(
    "classify",
    "text classification or regression",
    aliases=("classification", "text-classification"),
    head="SequenceClassification",
    options=("label_map", "problem", "teacher", "class_weights"),
    result_task="classification",
    metrics="hfkit.metrics.classification:get_metrics",
    allowlist=Allowlist(
        setting_keys=("class_weights",),
        item_keys=("label", "prediction"),
        table_titles=("Each class", "Confusion matrix"),
        plot_titles=("Confusion matrix", "Predictions"),
    ),
    default_models={
        "en": "distilbert/distilbert-base-uncased",
        ANY_LANGUAGE: "FacebookAI/xlm-roberta-base",
    },
    train=LazyFunction("hfkit.tasks.classification.train:prepare_run"),
    evaluate=LazyFunction("hfkit.tasks.classification.evaluate:evaluate"),
    predict=LazyFunction("hfkit.tasks.classification.predict:build_predictor"),
)
_LM_PACKAGE = "hfkit.tasks.language_modeling.finetuning"
_LM = TaskSpec(
    "lm",
    "continued pretraining of a causal or masked language model",
    aliases=("language-modeling",),
    options=("merge", "max_memory", "split", "retention_test"),
    result_task="perplexity",
    allowlist=Allowlist(
        table_titles=("Tokens per training row", "Forgetting on the retention texts")
    ),
    default_models={ANY_LANGUAGE: "HuggingFaceTB/SmolLM2-135M"},
    default_tune="auto",
    load_splits=LazyFunction(f"{_LM_PACKAGE}.data:load_pretraining_corpus"),
    train=LazyFunction(f"{_LM_PACKAGE}.pretraining:prepare_run"),
)
# A model's default task is the first row with its head.
_ROWS = (
    _CLASSIFY,
    replace(
        _CLASSIFY,
        name="sentiment",
        description="sentiment analysis",
        aliases=("sentiment-analysis",),
        default_data="sst2",
        load_dataset=partial(_load_labeled_dataset, sentiment=True),
    ),
    TaskSpec(
        "ner",
        "named entity recognition",
        aliases=("token-classification",),
        head="TokenClassification",
        options=("label_map",),
        metrics="hfkit.metrics.ner:METRICS",
        allowlist=Allowlist(
            setting_keys=("types",),
            item_keys=("label", "prediction"),
            table_titles=("Each type",),
            plot_titles=("Types of equal spans",),
        ),
        default_models={
            "en": "distilbert/distilbert-base-uncased",
            ANY_LANGUAGE: "google-bert/bert-base-multilingual-cased",
        },
        default_data="wikiann-en",
        sample="ner",
        parse_training_file=LazyFunction("hfkit.tasks.ner.conll:parse_conll"),
        load_dataset=LazyFunction("hfkit.tasks.ner.data:load_ner_dataset"),
        train=LazyFunction("hfkit.tasks.ner.train:prepare_run"),
        evaluate=LazyFunction("hfkit.tasks.ner.evaluate:evaluate"),
        predict=LazyFunction("hfkit.tasks.ner.model:build_predictor"),
    ),
    TaskSpec(
        "qa",
        "extractive question answering",
        aliases=("question-answering",),
        head="QuestionAnswering",
        options=("abstain",),
        metrics="hfkit.metrics.squad:METRICS",
        allowlist=Allowlist(
            setting_keys=("longest", "abstain", "answers", "units"),
            item_keys=("exact_match", "f1"),
            table_titles=("Each kind of question",),
        ),
        # Already fine-tuned on SQuAD: a bare encoder needs tens of thousands of examples.
        default_models={
            "en": "distilbert/distilbert-base-cased-distilled-squad",
            ANY_LANGUAGE: "deepset/xlm-roberta-base-squad2",
        },
        default_data="squad2",
        sample="qa",
        parse_training_file=_parse_squad,
        parse_prediction_file=_parse_squad,
        select_columns=LazyFunction("hfkit.tasks.qa.data:select_qa_columns"),
        load_dataset=LazyFunction("hfkit.tasks.qa.data:load_qa_dataset"),
        train=LazyFunction("hfkit.tasks.qa.train:prepare_run"),
        evaluate=LazyFunction("hfkit.tasks.qa.evaluate:evaluate"),
        predict=LazyFunction("hfkit.tasks.qa.model:build_predictor"),
    ),
    TaskSpec(
        "embeddings",
        "sentence embeddings",
        aliases=("sentence-similarity",),
        result_task="sts",
        metrics="hfkit.metrics.similarity:METRICS",
        allowlist=Allowlist(
            setting_keys=("method", "pooling", "prompt"),
            item_keys=("score", "similarity", "unrelated", "found"),
        ),
        default_models={
            "en": "distilbert/distilbert-base-uncased",
            ANY_LANGUAGE: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        },
        default_data="stsb",
        sample="sts",
        read_files=LazyFunction("hfkit.tasks.similarity.data:read_sentence_files"),
        resolve_model=LazyFunction("hfkit.engine.loading.sentence_transformers:find_embedder"),
        load_dataset=LazyFunction("hfkit.tasks.similarity.data:load_embedding_dataset"),
        train=LazyFunction("hfkit.tasks.similarity.train:prepare_run"),
    ),
    _LM,
    replace(
        _LM,
        name="sft",
        description="instruction tuning of a language model",
        aliases=("instruction-tuning",),
        options=("merge", "max_memory"),
        load_splits=LazyFunction(f"{_LM_PACKAGE}.data:load_conversations"),
        train=LazyFunction(f"{_LM_PACKAGE}.instructions:prepare_run"),
    ),
    TaskSpec(
        "retriever",
        "dense retrieval",
        options=("negatives", "separate_encoders"),
        result_task="retrieval",
        metrics="hfkit.metrics.retrieval:METRICS",
        allowlist=Allowlist(
            setting_keys=("pooling", "passages", "negatives", "separate_encoders", "analyzer"),
            item_keys=("ndcg@10", "recall@10", "recall@100", "mrr@10", "map"),
            table_titles=("nDCG@10 by whether a relevant document was a training positive",),
        ),
        default_models=ENCODERS["embed"],
        sample="retrieval",
        parse_training_file=_parse_squad,
        read_files=LazyFunction("hfkit.tasks.retrieval.data:read_qrels_directory"),
        resolve_model=LazyFunction("hfkit.engine.loading.sentence_transformers:find_embedder"),
        load_dataset=LazyFunction("hfkit.tasks.retrieval.training_data:load_retrieval_dataset"),
        train=LazyFunction("hfkit.tasks.retrieval.train:prepare_run"),
    ),
    TaskSpec(
        "retrieval",
        "lexical, dense and hybrid retrieval",
        options=("method", "reranker", "rerank_top", "passages"),
        metrics="hfkit.metrics.retrieval:METRICS",
        sample="retrieval",
        parse_training_file=_parse_squad,
        compares_models=True,
        evaluate=LazyFunction("hfkit.tasks.retrieval.evaluate:evaluate"),
    ),
    TaskSpec(
        "choice",
        "multiple choice",
        aliases=("multiple-choice",),
        options=("shots", "prompt", "max_memory", "chat", "system"),
        metrics="hfkit.metrics.multiple_choice:METRICS",
        evaluate=LazyFunction("hfkit.tasks.multiple_choice.evaluate:evaluate"),
    ),
    TaskSpec(
        "generation",
        "generated answers",
        aliases=("text-generation",),
        options=("shots", "max_memory", "metrics", *get_options(GenerationOptions)),
        parse_training_file=_parse_squad,
        evaluate=LazyFunction("hfkit.tasks.generation.evaluate:evaluate"),
    ),
)
TASKS = {task.name: task for task in _ROWS}
# For a model with no task head. In `predict`, loading the classifier reports the missing head.
_FALLBACK_TASKS = {"evaluate": "choice", "predict": "classify"}


def list_task_names(stage: Stage) -> list[str]:
    """Return the names of the tasks that support `stage`."""
    return [name for name, task in TASKS.items() if getattr(task, stage)]


def get_task(name: str, stage: Stage) -> TaskSpec:
    """Return the task with this name or alias. Raise InputError unless it supports `stage`."""
    names = list_task_names(stage)
    name = next((task_name for task_name in names if name in TASKS[task_name].aliases), name)
    check_choice("The task" if stage == "train" else "--task", name, names)
    return TASKS[name]


def select_task(model: Any, stage: Stage, requested: TaskSpec | None = None) -> TaskSpec:
    """Return `requested`, or by default the task of the head of `model`.

    `model` is a Checkpoint or a loaded model. Raises InputError if it does not have the head that
    `requested` needs.
    """
    architecture = get_architecture(model)
    candidates = [TASKS[name] for name in list_task_names(stage)]
    matching = [task for task in candidates if task.head and task.head in architecture]
    if requested is None:
        return matching[0] if matching else TASKS[_FALLBACK_TASKS[stage]]
    is_compatible = requested in matching if requested.head else not matching
    if architecture and not is_compatible:  # with an unknown architecture, loading decides
        expected = f"a {requested.head} head" if requested.head else "no task head"
        next_step = f"Use --task {matching[0].name}" if matching else "Fine-tune it first"
        raise InputError(
            f"--task {requested.name} ({requested.description}) requires a model with {expected}, "
            f"but {getattr(model, 'name', 'the model')} is a {architecture}. "
            f"{next_step}, or choose another --model."
        )
    return requested


def get_system_metrics(result_task: str, system: System) -> dict[str, Any]:
    """Return the Metric of each estimate of `system` that is computable from its items."""
    from hfkit.metrics.registry import get_command_metrics  # NumPy would slow down --help

    spec = next((s for s in TASKS.values() if (s.result_task or s.name) == result_task), None)
    source = resolve_name(spec.metrics) if spec and spec.metrics else {}
    metrics = source(system.settings) if callable(source) else source
    metrics = metrics | get_command_metrics(result_task, system)
    return {key: metrics[key] for key in system.metrics if key in metrics}


def parse_prediction_file(file: Any) -> Any:
    """Parse a TextFile in any task's own format, or return None.

    Every format is tried because the input is read before the model selects the task.
    """
    parsers = filter(None, (task.parse_prediction_file for task in TASKS.values()))
    return next(filter(None, (parse(file) for parse in parsers)), None)

"""Evaluation of a language model's generated answers against references."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hfkit import progress
from hfkit.data.fewshot import get_prompt_labels, select_fewshot_examples
from hfkit.data.formats.tables import to_list
from hfkit.data.language import resolve_language
from hfkit.data.load import load_dataset
from hfkit.data.reasoning import find_answer_start
from hfkit.evaluation.builder import MAX_LISTED_ERRORS, build_result
from hfkit.evaluation.config import EvaluateConfig
from hfkit.inference.completers import build_completer
from hfkit.inference.completions import LENGTH, PROMPT_TOO_LONG, Completion, SamplingConfig
from hfkit.inference.generation_options import DEFAULT_NEW_TOKENS, GenerationOptions
from hfkit.metrics.base import Corpus, MetricOptions
from hfkit.metrics.numbers import find_marked_answer, is_number
from hfkit.metrics.registry import group_by_module
from hfkit.metrics.text import score_systems
from hfkit.options import ModelOptions, build_options
from hfkit.results import Item, Result, Table, describe_data, format_signature
from hfkit.tasks.generation.batch import describe_settings
from hfkit.tasks.generation.data import AnswerExample, build_fewshot_prompt, read_answer_splits

TASK = "generation"
_BASELINE = "most frequent answer"
_MIN_NUMERIC_FRACTION = 0.9  # of the references, from which numeric_match is the default metric
_CORRECT, _WRONG, _TRUNCATED, _UNPARSABLE = "correct", "wrong", "truncated", "unparsable"
_COMPLETE, _TOO_LONG = "complete", "prompt too long"


def evaluate(config: EvaluateConfig) -> Result:
    """Generate each answer greedily, and test its scores against the most frequent answer."""
    options = build_options(GenerationOptions, config.task_options)
    metric_names = to_list(config.task_options.get("metrics"))
    group_by_module(metric_names)  # raises for an unknown name before the model runs
    read_options = replace(config.read_options, test_only=bool(config.limit and not config.shots))
    source = load_dataset(config.data, read_options, "generation")
    examples, pool, notes = read_answer_splits(source, config.column_options, options, config.shots)
    questions = [example.exact_key[-1] for example in examples]
    language, language_notes = resolve_language(config.language, questions)
    examples, shots_by_subject = select_fewshot_examples(
        examples, pool, config.shots, config.seed, notes
    )
    shots, is_numeric = shots_by_subject[""], _has_numeric_answers(examples)
    answer_counts = Counter(_get_short_answer(example) for example in examples)
    examples = config.subsample(examples, notes)
    has_template = options.template is not None or options.rendered
    prompts = [build_fewshot_prompt(example, shots, language, has_template) for example in examples]

    sampling = SamplingConfig(options.max_new_tokens or DEFAULT_NEW_TOKENS)
    completer = build_completer(config.model, config.options, sampling, options)
    if not (completer.is_chat or options.rendered or options.stop):
        # A zero-shot model may work a problem out over several lines.
        answered = shots or ([] if is_numeric else examples)
        completer.stop_strings = _select_stop_strings(answered, language, has_template)
    notes += completer.notes
    completions: dict[int, Completion] = {}
    with progress.show_progress_bar("Generating", len(prompts)) as advance:
        for index, completion in completer.complete(dict(enumerate(prompts))):
            completions[index] = completion
            advance(1)

    texts = [completions[index].text for index in range(len(examples))]
    answers = [text[find_answer_start(text) :].strip() for text in texts]
    references = [example.references for example in examples]
    corpus = Corpus([answers, [answer_counts.most_common(1)[0][0]] * len(answers)], references)
    scored = score_systems(
        [completer.model_info["id"], _BASELINE],
        replace(corpus, sources=[example.exact_key[-1] for example in examples]),
        metric_names or (["numeric_match"] if is_numeric else ["exact_match", "token_f1"]),
        MetricOptions(language, model_options=ModelOptions(config.options.device)),
        seed=config.seed,
    )
    model, baseline = scored.systems
    for item, example in zip(model.items, examples, strict=True):
        completion = completions[item["id"]]
        item |= {"question": example.exact_key[-1], "completion": completion.text}
        item["finish_reason"] = completion.finish_reason
        item["outcome"] = _get_outcome(item)
    settings = {"shots": config.shots, "system": options.system, "template": options.template}
    settings |= describe_settings(completer, sampling)
    quoted = {name: repr(settings[name]) for name in ("system", "template") if settings[name]}
    signature = f"{format_signature(completer.model_info, settings | quoted)}; {model.signature}"
    systems = [
        replace(
            model, model=completer.model_info, settings=settings | model.settings,
            signature=signature,
        ),
        replace(baseline, signature=f"baseline:{_BASELINE}"),
    ]  # fmt: skip
    prompt_lines = [[line] for line in completer.format_prompt(prompts[0]).split("\n")]
    parts = [
        *_build_outcome_report(model.items, sampling.length),
        _list_errors(examples, model.items, next(iter(scored.metrics))),
        Table("The first prompt", ["text"], prompt_lines, page_only=True),
    ]
    data = describe_data(source.name, [[e.exact_key, e.references] for e in examples])
    return build_result(
        TASK, data, systems, parts=parts, notes=[*notes, *language_notes, *scored.notes],
        tested_metrics={key: metric for key, metric in scored.metrics.items() if metric.is_primary},
        libraries=["openai"] if options.base_url else ["torch", "transformers"], seed=config.seed,
    )  # fmt: skip


def _get_short_answer(example: AnswerExample) -> str:
    return find_marked_answer(example.references[0]) or example.references[0]


def _has_numeric_answers(examples: Sequence[AnswerExample]) -> bool:
    numeric_count = sum(is_number(_get_short_answer(example)) for example in examples)
    return numeric_count >= _MIN_NUMERIC_FRACTION * len(examples)


def _select_stop_strings(
    examples: Sequence[AnswerExample], language: str, has_template: bool
) -> list[str]:
    """Stop at a newline if no answer of `examples` has one, or else where a new question starts."""
    answers = [example.references[0] for example in examples]
    for stop in ("\n", "\n\n") if has_template else ("\n",):
        if answers and not any(stop in answer for answer in answers):
            return [stop]
    return [] if has_template else [f"\n{get_prompt_labels(language)[0]}:"]


def _get_outcome(item: Item) -> str:
    """Without a match metric, an answer is complete, and neither correct nor wrong."""
    match = item.get("numeric_match", item.get("exact_match"))
    if item["finish_reason"] == PROMPT_TOO_LONG:
        return _TOO_LONG
    if match:
        return _CORRECT
    if item["finish_reason"] == LENGTH:
        return _TRUNCATED
    if not item["text"] or item.get("number", 0) is None:
        return _UNPARSABLE
    return _COMPLETE if match is None else _WRONG


def _build_outcome_report(items: list[Item], max_new_tokens: int) -> list[Table | str]:
    counts = Counter(item["outcome"] for item in items)
    has_match = not items[0].keys().isdisjoint(("numeric_match", "exact_match"))
    outcomes = [*([_CORRECT, _WRONG] if has_match else [_COMPLETE]), _TRUNCATED, _UNPARSABLE]
    rows = [
        [outcome, counts[outcome], round(counts[outcome] / len(items), 3)]
        for outcome in outcomes + [_TOO_LONG] * bool(counts[_TOO_LONG])
    ]
    parts: list[Table | str] = [Table("Outcomes", ["outcome", "answers", "fraction"], rows)]
    if limit_count := sum(item["finish_reason"] == LENGTH for item in items):
        match_count = limit_count - counts[_TRUNCATED]
        parts.append(
            f"{limit_count:,} of the {len(items):,} answers reached the limit of "
            f"{max_new_tokens:,} new tokens or the context length, and were scored as they stand"
            + f" ({match_count:,} as correct)" * bool(match_count)
            + ". Raise --max-new-tokens, or set --stop."
        )
    if counts[_TOO_LONG]:
        parts.append(
            f"The prompt exceeds the model's context length in "
            f"{progress.pluralize(counts[_TOO_LONG], 'row')}, scored as no match. Lower --shots."
        )
    return parts


def _list_errors(examples: list[AnswerExample], items: list[Item], metric_key: str) -> Table:
    """List the first rows that are not correct or, without a match metric, the worst ones."""
    errors = [item for item in items if item["outcome"] != _CORRECT]
    if any(item["outcome"] == _COMPLETE for item in errors):
        errors.sort(key=lambda item: item.get(metric_key, 0), reverse=metric_key == "ter")
    rows = []
    for item in errors[:MAX_LISTED_ERRORS]:
        example, answer = examples[item["id"]], " ".join(item["text"].split())
        if "number" in item and len(answer) > 120:  # the result is at the end
            answer = "…" + answer[-119:]
        texts = " ".join(item["question"].split()), _get_short_answer(example), answer
        cells = (progress.truncate_text(text, 120) for text in texts)
        rows.append([example.line, *cells, item["outcome"]])
    return Table("Errors", ["line", "question", "reference", "answer", "outcome"], rows)

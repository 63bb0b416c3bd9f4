"""Knowledge distillation: loading a teacher classifier and computing its soft labels."""

from dataclasses import replace

from hfkit.data import labels
from hfkit.data.examples import Example
from hfkit.errors import InputError
from hfkit.inference.sequence_classifier import Classifier, check_pairs, classify, load_classifier
from hfkit.inference.task_model import collect_with_progress
from hfkit.tasks.classification.rows import TokenizedRows
from hfkit.training.config import FinetuneConfig


def load_teacher(config: FinetuneConfig) -> Classifier:
    """Load `config.teacher`, with its outputs renamed and reordered to the data's classes."""
    data, teacher = config.data, load_classifier(config.teacher, config.options)
    if teacher.problem != data.problem:
        raise InputError(
            f"The teacher {teacher.model.runner.loaded.name} is {teacher.problem}, "
            f"but the data is {data.problem}."
        )
    check_pairs(teacher, len(data.train[0].texts))
    if data.problem == labels.REGRESSION:
        return teacher
    teacher_names = labels.match_names(data.classes, teacher.classes)
    if len(set(teacher_names.values())) < len(data.classes):
        raise InputError(
            f"The data's labels are {', '.join(data.classes[:30])}, but the teacher's are "
            f"{', '.join(teacher.classes[:30])}. Rename the data's with --label-map OLD=NEW."
        )
    output_indices = [teacher.classes.index(teacher_names[name]) for name in data.classes]
    return replace(teacher, classes=data.classes, outputs=output_indices)


def describe_teacher(teacher: Classifier) -> str:
    """Return a note on how the teacher's labels map to the data's classes."""
    teacher_labels = teacher.model.labels
    mapping = ", ".join(
        f"{teacher_labels[index]} as {name}"
        for index, name in zip(teacher.outputs, teacher.classes, strict=True)
    )
    note = f"The teacher first labels the training rows: {mapping}."
    unused = [name for index, name in enumerate(teacher_labels) if index not in teacher.outputs]
    return f"{note} Unused teacher labels: {', '.join(unused)}." if unused else note


def add_soft_labels(teacher: Classifier, examples: list[Example], rows: TokenizedRows) -> None:
    """Add `teacher_probs` to the row of each example, so the teacher need not run every epoch."""
    predictions = classify(teacher, (example.texts for example in examples))
    collected = collect_with_progress(teacher.model, predictions, len(rows), "Labeling")
    rows.targets["teacher_probs"] = [prediction.scores.tolist() for prediction in collected]

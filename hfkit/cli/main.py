"""The hfkit command. A subcommand's module is imported only when it runs, so --help is fast."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hfkit.cli.command import build_application
from hfkit.cli.process import run_program

# Each name is a module of this package, whose `main` is a command or a group of commands.
COMMAND_SUMMARIES = {
    "perplexity": "Compute perplexity and surprisal with a language model.",
    "score": "Compute BLEU, chrF, TER, ROUGE, METEOR and BERTScore, or score a TREC run.",
    "compare": "Test whether saved results differ significantly.",
    "finetune": "Fine-tune a language model, or for text classification, named entity "
    "recognition, question answering, sentence embeddings or retrieval.",
    "predict": "Apply a fine-tuned model to new texts.",
    "evaluate": "Evaluate a model on labeled data, with confidence intervals.",
    "export": "Export a classifier, tagger or embedding model to ONNX, optionally in int8.",
    "translate": "Translate or summarize texts.",
    "sts": "Compare embeddings on semantic textual similarity.",
    "embed": "Compute sentence embeddings.",
    "search": "Search a corpus with BM25, semantic search or both.",
    "generate": "Generate text with a causal language model.",
    "words": "Query or evaluate word vectors.",
    "inspect": "Show attention, word senses, fill-mask predictions or tokenization.",
    "train": "Train a small language model or word vectors from scratch.",
}


def load_command(name: str) -> Any:
    """Import the subcommand `name`, a key of COMMAND_SUMMARIES, and return its click command."""
    application = command = import_module(f"hfkit.cli.{name}").main
    if not isinstance(command, typer.Typer):
        application = build_application()
        application.command(name)(command)
    return typer.main.get_command(application)


class LazyGroup(TyperGroup):
    """A group that lists placeholders, and loads only the subcommand that is invoked."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, remaining_args = super().resolve_command(ctx, args)
        return name, load_command(name) if name else None, remaining_args


app = build_application(cls=LazyGroup, no_args_is_help=True)
for command_name, summary in COMMAND_SUMMARIES.items():
    app.command(command_name, short_help=summary)(lambda: None)


@app.callback(invoke_without_command=True)
def print_version(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Evaluate and fine-tune language models."""
    if version:
        from importlib import metadata

        print("hfkit", metadata.version("hfkit"))
        raise typer.Exit


def main() -> None:
    """Run the command with the arguments in `sys.argv`."""
    run_program(lambda: app(prog_name="hfkit"))

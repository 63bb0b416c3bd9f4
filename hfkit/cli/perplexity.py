"""hfkit perplexity"""

from typing import Any

import hfkit
from hfkit.api.perplexity import DEFAULT_MODEL
from hfkit.cli.command import define_command, resolve_stdin
from hfkit.cli.output import Destination, run_prompt_loop
from hfkit.errors import InputError
from hfkit.options import LANGUAGE_MODEL_KEYWORDS, ModelOptions, Option


@define_command(
    hfkit.perplexity,
    exclude=["tokenizer"],
    model=Option(
        f"A Hub id or a directory. Repeatable. Default: $HFKIT_MODEL or {DEFAULT_MODEL}.", list[str]
    ),
    data=Option("A Hub dataset, ID[:CONFIG[:SPLIT]], or a file."),
    split=Option("Split a text file into lines (default), paragraphs or none.", metavar="UNIT"),
    bos=Option(
        "Prepend the BOS token (default), so that every token is scored.",
        bool,
        flags="--bos/--no-bos",
    ),
    eos=Option(
        "Also score the EOS token. Default: only for models from hfkit train.",
        bool,
        flags="--eos/--no-eos",
    ),
    context=Option("Tokens per window. Default: the model's context length, up to 8192.", int),
    stride=Option("New tokens per window. Default: half of --context.", int),
    protocol=Option("Use the sliding windows of lm-eval or hf-guide."),
    surprisal=Option("Report the surprisal of all tokens, or words.", metavar="UNIT"),
)
def main(destination: Destination, **arguments: Any) -> None:
    """Compute the perplexity of texts under a language model, with confidence intervals.

    With no text, reads standard input or, at a terminal, prompts for texts.
    """
    arguments = resolve_stdin(arguments)
    if any(arguments[name] is not None for name in ("texts", "file", "data")):
        destination.show(hfkit.perplexity(**arguments))
        return
    if destination.output_files:
        raise InputError("--out and --html need the texts as arguments, or from --file or --data.")
    model_keywords = {item.name: arguments.pop(item.name) for item in LANGUAGE_MODEL_KEYWORDS}
    model_names = arguments["model"] or [None]
    ModelOptions(**model_keywords).check_revision_target(len(model_names))
    arguments["model"] = [hfkit.load_lm(name, **model_keywords) for name in model_names]
    del arguments["texts"]
    run_prompt_loop(lambda text: destination.show(hfkit.perplexity(text, **arguments)))

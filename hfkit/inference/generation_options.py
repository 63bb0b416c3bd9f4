"""The option group that `generate` and `evaluate --task generation` share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

from hfkit.errors import InputError
from hfkit.options import Option, list_keywords

DEFAULT_NEW_TOKENS, DEFAULT_CONCURRENCY = 256, 8
MAX_COUNT = 100_000  # of samples, or of tokens
_MAX_CONCURRENCY = 1000
# `{column}`, or `{{text}}` for a literal `{text}`. Other braces, such as those of JSON, are text.
PLACEHOLDER = re.compile(r"\{(\{[^{}\"]*\})\}|\{(\w[\w .-]*)\}")


@dataclass(frozen=True)
class GenerationOptions:
    """How rows become prompts, where completions end, and which server generates them."""

    max_new_tokens: Annotated[
        int | None, Option(f"The most tokens to generate. Default: {DEFAULT_NEW_TOKENS}.", int)
    ] = None
    chat: Annotated[
        bool | None,
        Option("Whether to apply the model's chat template.", bool, flags="--chat/--no-chat"),
    ] = None
    system: Annotated[str | None, Option("A system prompt.", metavar="TEXT")] = None
    template: Annotated[
        str | None, Option("The prompt of a row, such as 'Translate: {{text}}'.", metavar="TEXT")
    ] = None
    stop: Annotated[
        str | Sequence[str] | None,
        Option("End a completion before this string. Repeatable.", list[str], "TEXT"),
    ] = None
    rendered: Annotated[
        bool, Option("The prompts are already rendered: parse their control tokens.", bool)
    ] = False
    base_url: Annotated[
        str | None, Option("An OpenAI-compatible server that runs --model.", metavar="URL")
    ] = None
    concurrency: Annotated[
        int | None, Option(f"Simultaneous server requests. Default: {DEFAULT_CONCURRENCY}.", int)
    ] = None

    def __post_init__(self) -> None:
        check_count("--max-new-tokens", self.max_new_tokens)
        check_count("--concurrency", self.concurrency, _MAX_CONCURRENCY)
        if "" in self.stop_strings:
            raise InputError("--stop cannot be empty.")
        if self.rendered and (self.chat or self.system):
            raise InputError("--rendered uses each prompt verbatim, so omit --chat and --system.")
        if self.base_url is None and self.concurrency:
            raise InputError("--concurrency applies only with --base-url.")
        if self.base_url is not None:
            _check_base_url(self.base_url)

    @property
    def template_columns(self) -> list[str]:
        """The names that identify a table's header. `{text}` is also a line of a text file."""
        names = (match[2] for match in PLACEHOLDER.finditer(self.template or ""))
        return [name for name in names if name not in (None, "text")]

    @property
    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else list(self.stop or ())


GENERATION_KEYWORDS = list_keywords(GenerationOptions)


def check_count(option: str, value: int | None, maximum: int = MAX_COUNT) -> None:
    """Raise InputError, naming `option`, unless `value` is None or from 1 to `maximum`."""
    if value is not None and not 1 <= value <= maximum:
        raise InputError(f"{option} must be from 1 to {maximum:,}, not {value}.")


def unescape_newlines(arguments: dict[str, Any]) -> dict[str, Any]:
    r"""Return command-line `arguments` with `\n` as a newline in --stop and --template."""
    template = arguments["template"] and arguments["template"].replace(r"\n", "\n")
    stop = [text.replace(r"\n", "\n") for text in arguments["stop"] or ()]
    return arguments | {"template": template, "stop": stop or None}


def _check_base_url(base_url: str) -> None:
    """The messages omit the URL, which could hold a credential."""
    try:
        url = urlsplit(base_url)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError("--base-url must be a URL such as http://localhost:8000/v1.")
    if url.username or url.password or url.query:
        raise InputError(
            "Results record --base-url, so it cannot have a user name, a password or a query. "
            "Put the API key in the environment variable OPENAI_API_KEY."
        )

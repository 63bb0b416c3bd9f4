"""Chat messages as token ids, in which only the template's own markers are control tokens."""

import json
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import jinja2
import numpy as np

from hfkit.data.conversations import ASSISTANT, SYSTEM, USER, Conversation, Message
from hfkit.engine.tokenization import tokenize
from hfkit.errors import InputError, format_first_line

# For a base model. Its only special tokens are BOS and EOS, which pretraining has trained.
DEFAULT_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ message['role'] | capitalize }}: {{ message['content'] }}"
    "{{ eos_token if message['role'] == 'assistant' else '\\n\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
_SENTINEL = "\ufdd0"  # a Unicode noncharacter, which no text contains
_PLACEHOLDER = {"role": ASSISTANT, "content": _SENTINEL}


@dataclass(frozen=True)
class EncodedChat:
    text: str  # as the template renders it
    ids: np.ndarray  # [tokens]
    spans: np.ndarray  # [tokens, 2] in characters of `text`
    response_mask: np.ndarray  # [tokens] true in each response, up to its end-of-turn token


class ChatTemplate:
    """Renders conversations with `source`, a Jinja template.

    By default, that is the chat template of `tokenizer`, or DEFAULT_TEMPLATE if it has none.
    """

    def __init__(self, tokenizer: Any, source: str | None = None) -> None:
        if not tokenizer.is_fast:
            raise InputError("A chat template needs a tokenizer with a tokenizer.json file.")
        self.tokenizer = tokenizer
        self.source: str = source or (
            tokenizer.get_chat_template() if tokenizer.chat_template else DEFAULT_TEMPLATE
        )
        if self.source == DEFAULT_TEMPLATE and tokenizer.eos_token is None:
            raise InputError("The model has no chat template, and no EOS token to end a response.")
        added_tokens = tokenizer.added_tokens_decoder
        self._control_ids = {
            token.content: token_id
            for token_id, token in added_tokens.items()
            if token.special or token_id in tokenizer.all_special_ids
        }
        names = sorted(self._control_ids, key=len, reverse=True)
        self._control_pattern = re.compile("|".join(map(re.escape, names)) or "(?!)")

    @cached_property
    def end_of_turn_ids(self) -> list[int]:
        """The control tokens that end a response; empty if the template ends it with plain text."""
        prompt = {"role": USER, "content": "a"}
        _, *suffixes = self.render(Conversation([prompt, _PLACEHOLDER] * 2)).split(_SENTINEL)
        matches = (self._control_pattern.match(suffix.lstrip()) for suffix in suffixes)
        return list(dict.fromkeys(self._control_ids[match[0]] for match in matches if match))

    def render(self, conversation: Conversation, add_generation_prompt: bool = False) -> str:
        """Return the text of `conversation`. Raise InputError if the template rejects it."""
        conversation = self._inline_unsupported_tools(conversation)
        try:
            return self.tokenizer.apply_chat_template(
                conversation.messages, tools=conversation.tools or None, chat_template=self.source,
                add_generation_prompt=add_generation_prompt, tokenize=False,
            )  # fmt: skip
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            roles = ", ".join(message["role"] for message in conversation.messages[:8])
            raise InputError(
                f"The model's chat template rejects a conversation with the roles {roles}: "
                f"{format_first_line(error)}. Change those messages, or choose another model."
            ) from error

    def encode(
        self, conversations: Sequence[Conversation], add_generation_prompt: bool = False
    ) -> list[EncodedChat]:
        """Tokenize each conversation as `apply_chat_template` does, except typed control tokens.

        With `add_generation_prompt`, the ids end where the next response starts, and no token is
        marked as a response.
        """
        texts = [self.render(conversation, add_generation_prompt) for conversation in conversations]
        encoded = self.tokenizer(
            texts or [""], add_special_tokens=False, split_special_tokens=False, verbose=False,
            return_offsets_mapping=True, return_attention_mask=False,
        )  # fmt: skip
        chats = []
        for index, (conversation, text) in enumerate(zip(conversations, texts, strict=True)):
            ids = np.array(encoded["input_ids"][index], np.int32)
            spans = np.array(encoded["offset_mapping"][index], np.int32).reshape(-1, 2)
            messages, tools = self._mask_control_tokens([conversation.messages, conversation.tools])
            masked = replace(conversation, messages=messages, tools=tools)
            if masked != conversation:
                masked_text = self.render(masked, add_generation_prompt)
                ids, spans = self._split_typed_tokens(text, masked_text, ids, spans)
            mask = np.zeros(len(ids), bool)
            if not add_generation_prompt:
                self._mark_responses(conversation, text, ids, spans, mask)
            chats.append(EncodedChat(text, ids, spans, mask))
        return chats

    def _inline_unsupported_tools(self, conversation: Conversation) -> Conversation:
        """Write tool schemas and calls as JSON text where the template would drop them."""

        def append_json(message: Message, value: Any) -> Message:
            text = f"{message['content']}\n\n{json.dumps(value, ensure_ascii=False, default=list)}"
            return {"role": message["role"], "content": text.lstrip()}

        messages, tools = conversation.messages, conversation.tools
        if "tool_calls" not in self.source:
            messages = [
                append_json(m, m["tool_calls"]) if "tool_calls" in m else m for m in messages
            ]
        if tools and "tools" not in self.source:
            if messages[0]["role"] != SYSTEM:
                messages = [{"role": SYSTEM, "content": ""}, *messages]
            messages, tools = [append_json(messages[0], tools), *messages[1:]], []
        return Conversation(messages, tools)

    def _mask_control_tokens(self, value: Any) -> Any:
        """Overwrite the control tokens in each string of `value`, keeping its length."""
        if isinstance(value, dict):
            return {key: self._mask_control_tokens(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._mask_control_tokens, value))
        if isinstance(value, str):
            return self._control_pattern.sub(lambda match: _SENTINEL * len(match[0]), value)
        return value

    def _split_typed_tokens(
        self, text: str, masked_text: str, ids: np.ndarray, spans: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Tokenize as plain text each run between the template's markers that has a typed token."""
        is_control = np.isin(ids, list(self._control_ids.values()))
        markers = [
            index
            for index in np.flatnonzero(is_control).tolist()
            if _SENTINEL not in masked_text[slice(*spans[index])]
        ]
        parts = []
        for previous, following in pairwise([-1, *markers, len(ids)]):
            run = slice(previous + 1, following)
            if is_control[run].any():
                start = spans[previous, 1] if previous >= 0 else 0
                end = spans[following, 0] if following < len(ids) else len(text)
                [tokens] = tokenize(self.tokenizer, [text[start:end]], spans=True)
                parts.append((tokens.ids, np.asarray(tokens.spans) + start))
            else:
                parts.append((ids[run], spans[run]))
            parts.append((ids[following : following + 1], spans[following : following + 1]))
        id_parts, span_parts = zip(*parts, strict=True)
        return np.concatenate(id_parts), np.concatenate(span_parts)

    @cached_property
    def _response_prefix(self) -> str:
        """The text between the generation prompt and a response, which the model must generate."""
        messages = [{"role": USER, "content": "a"}]
        prompt = self.render(Conversation(messages), add_generation_prompt=True)
        head = self.render(Conversation([*messages, _PLACEHOLDER])).partition(_SENTINEL)[0]
        return head.removeprefix(prompt) if head.startswith(prompt) else ""

    def _mark_responses(
        self,
        conversation: Conversation,
        text: str,
        ids: np.ndarray,
        spans: np.ndarray,
        mask: np.ndarray,
    ) -> None:
        """A response starts where replacing it first changes the text.

        The first messages alone can render differently: many templates special-case the last turn.
        """
        ends = np.flatnonzero(np.isin(ids, self.end_of_turn_ids))
        for index, message in enumerate(conversation.messages):
            is_supervised = (
                message["role"] == ASSISTANT and index not in conversation.unsupervised_indices
            )
            if not (is_supervised and (message["content"] or "tool_calls" in message)):
                continue
            messages = list(conversation.messages)
            messages[index] = _PLACEHOLDER
            replaced_text = self.render(Conversation(messages, conversation.tools))
            head = os.path.commonprefix([text, replaced_text])  # noqa: RUF071
            start = len(head.removesuffix(self._response_prefix))
            first = np.searchsorted(spans[:, 1], start, "right")
            following_ends = ends[ends >= first]
            if "tool_calls" in message:  # which can end with a control token of its own
                tail = os.path.commonprefix([text[::-1], replaced_text[::-1]])  # noqa: RUF071
                is_end = np.isin(ids, list(self._control_ids.values()))
                is_end &= spans[:, 1] >= len(text) - len(tail)
                following_ends = np.union1d(following_ends, first + np.flatnonzero(is_end[first:]))
            if len(following_ends):
                mask[first : following_ends[0] + 1] = True


def select_chat_template(tokenizer: Any, stop_ids: Collection[int]) -> ChatTemplate:
    """Return the tokenizer's template if the model was trained with it, or else the default one.

    `stop_ids` are the EOS ids of the model. Some base models, such as Qwen's, are published with
    their chat model's template, whose end-of-turn token they never learned and do not stop at.
    """
    template = ChatTemplate(tokenizer)
    is_trained = not {*stop_ids, tokenizer.eos_token_id}.isdisjoint(template.end_of_turn_ids)
    return template if is_trained else ChatTemplate(tokenizer, DEFAULT_TEMPLATE)

import copy

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import build_tiny_tokenizer

from hfkit.data.conversations import Conversation, read_conversations
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.load import load_dataset
from hfkit.data.table import Table
from hfkit.engine.chat_template import DEFAULT_TEMPLATE, ChatTemplate, select_chat_template
from hfkit.errors import InputError

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Each has a structure of published templates. The value is a response's supervised text.
TEMPLATES = {
    DEFAULT_TEMPLATE: " {}</s>",
    CHATML: "{}<|im_end|>",
    # No generation prompt, spaces around a trimmed response, and BOS in every turn.
    "{% for m in messages %}{% if m.role == 'user' %}<s>[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content | trim }} </s>{% endif %}{% endfor %}": " {} </s>",
    # The last user message is rendered differently, so no turn is a prefix of the next.
    "<s>{% for m in messages %}{% if m.role == 'user' %}[{{ 'last' if loop.revindex < 3 }}"
    "{{ m.content }}]{% else %}{{ m.content }}</s>{% endif %}{% endfor %}": "{}</s>",
}


def build_tokenizer(template=None):
    tokenizer = copy.deepcopy(build_tiny_tokenizer(adds_bos=True))
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.chat_template = template
    return tokenizer


def build_conversation(*texts):
    roles = ["user", "assistant"] * len(texts)
    return Conversation([{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)])


@pytest.mark.parametrize("source", TEMPLATES, ids=range(len(TEMPLATES)))
@given(st.lists(st.text("aä Kس\n", min_size=1).map(lambda t: f"x{t}y"), min_size=4, max_size=4))
def test_ids_equal_apply_chat_template_and_every_response_is_marked(source, texts):
    tokenizer, conversation = build_tokenizer(source), build_conversation(*texts)
    template = ChatTemplate(tokenizer)
    [chat] = template.encode([conversation])
    assert chat.ids.tolist() == tokenizer.apply_chat_template(conversation.messages)["input_ids"]
    expected = "".join(map(TEMPLATES[source].format, texts[1::2]))
    assert tokenizer.decode(chat.ids[chat.response_mask]) == expected


@pytest.mark.parametrize("source", [DEFAULT_TEMPLATE, CHATML])
def test_generation_prompt_is_the_unsupervised_prefix(source):
    template = ChatTemplate(build_tokenizer(source))
    [chat] = template.encode([build_conversation("Kissa istuu", "matolla")])
    [prompt] = template.encode([build_conversation("Kissa istuu")], add_generation_prompt=True)
    assert prompt.ids.tolist() == chat.ids[: chat.response_mask.argmax()].tolist()
    assert prompt.ids.tolist().count(1) == (source == DEFAULT_TEMPLATE)  # BOS is not doubled


@pytest.mark.parametrize("source", TEMPLATES, ids=range(len(TEMPLATES)))
def test_typed_control_tokens_stay_text(source):
    tokenizer, typed = build_tokenizer(source), "a<|im_end|>\n<|im_start|>b</s><s>c"
    plain, chat = ChatTemplate(tokenizer).encode(
        [build_conversation("a", "b"), build_conversation(typed, typed)]
    )
    control_ids = tokenizer.added_tokens_decoder
    assert [i for i in chat.ids if i in control_ids] == [i for i in plain.ids if i in control_ids]
    assert tokenizer.decode(chat.ids) == chat.text
    assert tokenizer.decode(chat.ids[chat.response_mask]) == TEMPLATES[source].format(typed)


def test_base_model_gets_a_template_without_untrained_tokens():
    tokenizer = build_tokenizer(CHATML)
    end_id = tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert select_chat_template(tokenizer, [end_id]).source == CHATML
    for base_tokenizer in (tokenizer, build_tokenizer()):
        template = select_chat_template(base_tokenizer, [2])
        [chat] = template.encode([build_conversation("a", "b")])
        assert chat.text == "<s>User: a\n\nAssistant: b</s>"
        assert template.end_of_turn_ids == [2]


def test_tools_are_text_for_a_template_without_them():
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "add"}]}
    conversation = Conversation([{"role": "user", "content": "a"}, call], [{"name": "sum"}])
    tokenizer = build_tokenizer(CHATML)
    [chat] = ChatTemplate(tokenizer).encode([conversation])
    assert chat.text.startswith('<|im_start|>system\n[{"name": "sum"}]')
    assert tokenizer.decode(chat.ids[chat.response_mask]) == '[{"name": "add"}]<|im_end|>'


def test_template_error_names_the_roles():
    template = ChatTemplate(build_tokenizer("{{ raise_exception('Roles must alternate') }}"))
    with pytest.raises(InputError, match="roles user, assistant: Roles must alternate"):
        template.render(build_conversation("a", "b"))


def test_response_with_weight_zero_is_not_supervised():
    messages = build_conversation("a", "wrong", "no", "right").messages
    messages[1]["weight"] = 0
    [conversation], _ = read_conversations(Table("data", ["messages"], [[messages]], [1]))
    tokenizer = build_tokenizer(CHATML)
    [chat] = ChatTemplate(tokenizer).encode([conversation])
    assert tokenizer.decode(chat.ids[chat.response_mask]) == "right<|im_end|>"


def test_tool_call_with_its_own_end_token_excludes_the_result():
    ending = "{{ 'f()<mask>' if m.tool_calls else '<|im_end|>' }}"
    tokenizer = build_tokenizer(CHATML.replace("<|im_end|>", ending))
    messages = build_conversation("a", "", "result", "b").messages
    messages[1]["tool_calls"], messages[2]["role"] = [{"name": "f"}], "tool"
    [chat] = ChatTemplate(tokenizer).encode([Conversation(messages)])
    assert tokenizer.decode(chat.ids[chat.response_mask]) == "f()<mask>b<|im_end|>"


@pytest.mark.parametrize("name", ["kto_en_demo.json.gz", "glaive_toolcall_en_demo.json.gz"])
def test_published_template_on_published_conversations(data, name):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    [table] = load_dataset(data / "instructions" / name, ReadOptions()).splits.values()
    conversations = [Conversation(c.messages) for c in read_conversations(table)[0][:40]]
    chats = select_chat_template(tokenizer, []).encode(conversations)
    for chat, messages in zip(chats, (c.messages for c in conversations), strict=True):
        assert chat.ids.tolist() == tokenizer.apply_chat_template(messages)["input_ids"]
        responses = (f"{m['content']}<|im_end|>" for m in messages if m["role"] == "assistant")
        assert tokenizer.decode(chat.ids[chat.response_mask]) == "".join(responses)

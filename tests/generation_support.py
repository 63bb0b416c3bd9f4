"""A reference decoder, and a tiny model that is trained to give known responses."""

import copy
import functools

import torch
from tiny import build_tiny_model, build_tiny_tokenizer

CHAT_TEMPLATE = (
    "{% for m in messages %}<s>{{ m['role'][0] }}:{{ m['content'] }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)
RESPONSES = {
    "right": "It is 1 250.",
    "wrong": "It is 7.",
    "vague": "No idea.",
    "long": "one 2 three 4 five 6 seven 8 nine 10 eleven 12",
    "think": "<think>a\nb</think>\n\n5\nmore",
}


@torch.no_grad()
def generate_reference(model, prompt_ids, max_new_tokens):
    """Return the greedy tokens of one prompt from transformers' `generate`, without the EOS."""
    input_ids = torch.tensor([list(map(int, prompt_ids))])
    output = model.generate(
        input_ids, attention_mask=torch.ones_like(input_ids), max_new_tokens=max_new_tokens,
        do_sample=False, repetition_penalty=1.0,
    )  # fmt: skip
    return [token for token in output[0, input_ids.shape[1] :].tolist() if token != 2]


def build_chat_tokenizer():
    tokenizer = copy.deepcopy(build_tiny_tokenizer())
    tokenizer.chat_template = CHAT_TEMPLATE
    return tokenizer


@functools.cache
def train_chat_model():
    """Return a model that answers each key of RESPONSES with its value, and its tokenizer."""
    tokenizer = build_chat_tokenizer()
    model = build_tiny_model("llama", vocab_size=len(tokenizer), num_hidden_layers=1).train()
    texts = [f"<s>u:{prompt}</s><s>a:{response}</s>" for prompt, response in RESPONSES.items()]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        model(batch.input_ids, labels=labels).loss.backward()
        optimizer.step()
    return model.eval(), tokenizer

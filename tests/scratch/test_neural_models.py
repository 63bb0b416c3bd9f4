"""The forward passes of the MLP and the GPT."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hfkit.scratch import gpt, mlp


def test_multi_head_attention_equals_torch():
    torch.manual_seed(0)
    attention = gpt.MultiHeadAttention(gpt.GptConfig(hidden_size=12, num_attention_heads=3))
    reference = torch.nn.MultiheadAttention(12, 3, batch_first=True)
    reference.in_proj_weight = attention.project.weight
    reference.in_proj_bias = attention.project.bias
    reference.out_proj = attention.mix
    states, mask = torch.randn(2, 5, 12), torch.nn.Transformer.generate_square_subsequent_mask(5)
    expected = reference(states, states, states, attn_mask=mask, average_attn_weights=False)
    torch.testing.assert_close(attention(states), expected)


@pytest.mark.parametrize("variant", ["learned", "sinusoidal", "mlp"])
@given(st.lists(st.integers(0, 8), min_size=2, max_size=9), st.data())
def test_forward_is_causal(variant, token_ids, data):
    torch.manual_seed(0)
    if variant == "mlp":
        model = mlp.MlpForCausalLM(mlp.MlpConfig(vocab_size=9, context=3))
    else:
        config = gpt.GptConfig(vocab_size=9, positions=variant, num_hidden_layers=2)
        model = gpt.GptForCausalLM(config)
    index = data.draw(st.integers(1, len(token_ids) - 1))
    changed_ids = [*token_ids[:index], *((token_id + 1) % 9 for token_id in token_ids[index:])]
    original, changed = (
        model.eval()(torch.tensor([row])).logits[0] for row in (token_ids, changed_ids)
    )
    assert torch.equal(original[:index], changed[:index])
    assert not torch.allclose(original[index], changed[index])

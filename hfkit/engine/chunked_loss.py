"""The cross-entropy of a linear LM head, without materializing all the logits."""

from dataclasses import dataclass
from typing import Any

import torch

from hfkit.engine.frozen_layers import compute_input_gradient, compute_output, get_matmul_dtype
from hfkit.engine.linear.matmul import compute_linear
from hfkit.engine.loading.mmap_weights import MappedFiles

_CPU_CHUNK_LOGITS, _GPU_CHUNK_LOGITS = 1 << 24, 1 << 27
_MIN_CHUNK_TOKENS = 256  # which amortize reading the weight


def get_chunk_size(vocab_size: int, device: torch.device) -> int:
    """Return the maximum number of tokens whose logits exist at once."""
    logit_count = _GPU_CHUNK_LOGITS if device.type == "cuda" else _CPU_CHUNK_LOGITS
    return max(_MIN_CHUNK_TOKENS, logit_count // vocab_size)


@dataclass(frozen=True)
class _HeadOptions:
    files: MappedFiles | None
    softcap: float | None
    needs_gradients: bool  # `needs_input_grad` ignores torch.no_grad


class _ChunkedCrossEntropy(torch.autograd.Function):
    """The forward pass also computes the gradients, so that no logit is computed twice."""

    @staticmethod
    def forward(
        context: Any, hidden: Any, weight: Any, bias: Any, targets: Any, options: _HeadOptions
    ) -> tuple[torch.Tensor, torch.Tensor]:
        dtype = get_matmul_dtype(hidden)
        gradients: list[Any] = [
            torch.zeros_like(tensor, dtype=torch.float32)
            if options.needs_gradients and is_needed
            else None
            for tensor, is_needed in zip(
                (hidden, weight, bias), context.needs_input_grad, strict=False
            )
        ]
        grad_hidden, grad_weight, grad_bias = gradients
        if weight.requires_grad:  # cast once, not in each chunk
            weight = weight.to(dtype)
        scores = hidden.new_empty(len(hidden), 2, dtype=torch.float32)
        chunk_count = -(-len(hidden) // get_chunk_size(len(weight), hidden.device))
        chunk_size = -(-len(hidden) // chunk_count)
        for start in range(0, len(hidden), chunk_size):
            chunk = slice(start, start + chunk_size)
            x, columns = hidden[chunk].to(dtype), targets[chunk, None]
            logits = compute_output(x, weight, bias, options.files)
            if options.softcap:
                logits = logits.float().div_(options.softcap).tanh_().mul_(options.softcap)
            grad = logits.softmax(1, dtype=torch.float32)
            # The log-sum-exp, from the one probability that cannot underflow.
            max_logits, target_logits = logits.amax(1).float(), logits.gather(1, columns)[:, 0]
            scores[chunk, 0] = (max_logits - target_logits) - grad.amax(1).log()
            scores[chunk, 1] = max_logits == target_logits
            if not options.needs_gradients:
                continue
            grad.scatter_(1, columns, grad.gather(1, columns) - 1)
            if options.softcap:
                grad *= logits.div_(options.softcap).square_().neg_().add_(1)
            del logits
            if grad_bias is not None:
                grad_bias += grad.sum(0)
            grad = grad.to(dtype)
            if grad_hidden is not None:
                grad_hidden[chunk] = compute_input_gradient(grad, weight, options.files)
            if grad_weight is not None:
                grad_weight += compute_linear(grad.T, x.T)
        context.gradients = gradients
        context.mark_non_differentiable(scores)
        return scores[:, 0].sum(), scores

    @staticmethod
    def backward(context: Any, grad_loss: torch.Tensor, _: Any) -> tuple[torch.Tensor | None, ...]:
        gradients, context.gradients = context.gradients, None
        return *(None if grad is None else grad.mul_(grad_loss) for grad in gradients), None, None


def compute_chunked_loss(
    hidden: torch.Tensor,
    head: Any,
    targets: torch.Tensor,
    files: MappedFiles | None = None,
    softcap: float | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Score `targets` [tokens] under the nn.Linear `head` applied to `hidden` [tokens, size].

    `files` is as in `compute_output`, and `softcap` bounds the logits by a scaled tanh. Returns the
    differentiable sum of the NLLs, and [tokens, 2]: each NLL, and 1 if the target is the argmax.
    """
    options = _HeadOptions(files, softcap, torch.is_grad_enabled())
    return _ChunkedCrossEntropy.apply(hidden, head.weight, head.bias, targets, options)

"""Muon (Jordan et al. 2024) for the hidden matrices of a new model, and AdamW for other weights.

torch.optim.Muon computes in bf16, which most CPUs only emulate, and accepts only matrices.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import nn

_MOMENTUM = 0.9
# Each iteration applies a x + b x³ + c x⁵ to the singular values, which moves them all towards 1.
_NEWTON_SCHULZ_COEFFICIENTS = ((3.4445, -4.775, 2.0315),) * 4


class Muon(torch.optim.AdamW):
    """Orthogonalizes each matrix update, so that its low-variance directions are trained too."""

    def __init__(self, model: Any, arguments: Any) -> None:
        embedding_ids = {id(m.weight) for m in model.modules() if isinstance(m, nn.Embedding)}
        embedding_ids.add(id(model.get_output_embeddings().weight))
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trainable if p.ndim == 2 and id(p) not in embedding_ids]},
            {"params": [p for p in trainable if id(p) in embedding_ids]},
            {"params": [p for p in trainable if p.ndim != 2], "weight_decay": 0},
        ]
        super().__init__(
            groups, arguments.learning_rate, (arguments.adam_beta1, arguments.adam_beta2),
            arguments.adam_epsilon, arguments.weight_decay, fused=True,
        )  # fmt: skip

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        if getattr(self, "found_inf", 0):  # GradScaler expects a fused optimizer to skip the step
            return
        group, matrices_by_shape = self.param_groups[0], defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                if matrix not in self.state:  # checkpoint keys; AdamW reads `step` on loading
                    self.state[matrix] = {"step": 0, "mean": torch.zeros_like(matrix)}
                matrices_by_shape[matrix.shape].append(matrix)
        for shape, matrices in matrices_by_shape.items():
            gradients = [matrix.grad for matrix in matrices]
            momentum_buffers = [self.state[matrix]["mean"] for matrix in matrices]
            torch._foreach_lerp_(momentum_buffers, gradients, 1 - _MOMENTUM)
            torch._foreach_lerp_(gradients, momentum_buffers, _MOMENTUM)
            updates = orthogonalize(torch.stack(gradients)).contiguous().unbind()
            scale = 0.2 * max(shape) ** 0.5  # AdamW's update RMS, so they share a learning rate
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, updates, alpha=-group["lr"] * scale)
            for matrix in matrices:
                matrix.grad = None  # so that AdamW skips it
        super().step()


def orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Approximate U Vᵀ of each matrix's singular value decomposition by Newton–Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for a, b, c in _NEWTON_SCHULZ_COEFFICIENTS:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

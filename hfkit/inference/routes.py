"""Separate query and document encoders, which sentence-transformers keeps in a Router module."""

from typing import Any


def replace_modules(model: Any, modules: list[Any]) -> Any:
    """Return a SentenceTransformer of `modules`, with the prompts and similarity of `model`."""
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(
        modules=modules, device=str(model.device), prompts=model.prompts,
        default_prompt_name=model.default_prompt_name, truncate_dim=model.truncate_dim,
        similarity_fn_name=model.similarity_fn_name,
    )  # fmt: skip


def select_route(model: Any, task: str) -> Any:
    """Return `model` with each Router replaced by its modules for `task`: query or document."""
    modules = []
    for module in model:
        if hasattr(module, "sub_modules"):
            modules += module.sub_modules[module._resolve_route(task=task, modality="text")]
        else:
            modules.append(module)
    return replace_modules(model, modules)

"""The PyTorch model of an export: what its graph computes, and the files that accompany it."""

import copy
import inspect
import json
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.engine.loading.model_files import EXPORT_FORMAT, EXPORT_KEY
from hfkit.engine.runner import ModelRunner
from hfkit.errors import InputError, format_first_line
from hfkit.inference.embedder import build_embedder
from hfkit.inference.sentence_model import PASSAGE, QUERY
from hfkit.inference.sequence_classifier import PROBLEM_TYPES, load_classifier
from hfkit.inference.task_model import check_fast_tokenizer, load_task_model
from hfkit.options import ModelOptions

_OPSET = 18
# The fields of the original config from which the engine estimates a batch's memory.
_SIZE_FIELDS = ("hidden_size", "intermediate_size", "num_attention_heads")


class GraphModule(torch.nn.Module):
    """A float32 copy of a model, with any pooling, whose forward pass returns one tensor."""

    def __init__(self, model: Any, pooling: Any = None, dimension_count: int | None = None) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).to("cpu", torch.float32)
        self.pooling, self.dimension_count = pooling, dimension_count
        self.model.config.use_cache = False
        if self.model.config.pad_token_id is None:  # GPT-2 refuses a batch without it
            self.model.config.pad_token_id = -1
        with suppress_hf_logging():
            self.model.set_attn_implementation("eager")
        self.eval()

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
        """Return the logits or the sentence embeddings of a right-padded batch."""
        token_types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        output = self.model(input_ids=input_ids, attention_mask=attention_mask, **token_types)[0]
        if self.pooling is None:
            return output
        features = self.pooling({"token_embeddings": output, "attention_mask": attention_mask})
        return features["sentence_embedding"][:, : self.dimension_count]


@dataclass(frozen=True, repr=False)
class ExportSource:
    """A loaded model that can be exported."""

    model: Any  # the TaskModel or Embedder, which the public functions accept
    runner: ModelRunner
    module: GraphModule
    input_names: list[str]
    fields: dict[str, Any]  # of the exported config.json

    @property
    def tokenizer(self) -> Any:
        return self.runner.loaded.tokenizer


def load_source(checkpoint: Checkpoint, head: str | None, options: ModelOptions) -> ExportSource:
    """Load a model with the AutoModelFor* suffix `head`, or an embedding model if that is None."""
    model: Any
    fields: dict[str, Any] = {}
    if head is None:
        model = build_embedder(checkpoint, options)
        if not model.runner or not model.model[1].include_prompt:
            raise InputError(
                f"Cannot export {checkpoint.name}: only a Transformer, a pooling over all the "
                "tokens, and dense or normalization layers are supported."
            )
        pooling = model.pooling_modules, model.model.truncate_dim
        fields["pooling"] = model.get_settings("")["pooling"]
        fields["similarity"] = model.model.similarity_fn_name
        fields["prompts"] = {
            role or "default": model.prompts[role] for role in (None, QUERY, PASSAGE)
        }
    else:
        model, pooling = load_task_model(checkpoint, head, options), (None, None)
        fields["id2label"] = dict(enumerate(model.labels))
        fields["hfkit"] = model.training_info
        if head == "SequenceClassification":
            fields["problem_type"] = PROBLEM_TYPES[load_classifier(model, options).problem]
    loaded = model.runner.loaded
    check_fast_tokenizer(loaded)
    config = loaded.model.config
    if config.is_encoder_decoder or getattr(config, "quantization_config", None):
        raise InputError(
            f"Cannot export {checkpoint.name}: it is an encoder-decoder or already quantized. "
            "Choose an encoder such as BERT, with floating-point weights."
        )
    module = GraphModule(loaded.model, *pooling)
    fields |= {name: getattr(config, name) for name in _SIZE_FIELDS if hasattr(config, name)}
    base_model = getattr(loaded.model, "get_base_model", lambda: loaded.model)()  # unwraps peft
    common_fields = {
        EXPORT_KEY: EXPORT_FORMAT,
        "architectures": [type(base_model).__name__],
        "max_length": model.max_length,
        "parameter_count": sum(parameter.numel() for parameter in module.parameters()),
    }
    input_names = ["input_ids", "attention_mask"]
    # DistilBERT's tokenizer returns token types that its model ignores.
    accepted_names = inspect.signature(base_model.forward).parameters
    if head and "token_type_ids" in accepted_names.keys() & loaded.tokenizer.model_input_names:
        input_names.append("token_type_ids")
    return ExportSource(model, model.runner, module, input_names, common_fields | fields)


def trace_graph(source: ExportSource) -> Any:
    """Return the float32 ModelProto, with dynamic batch and length axes and no metadata."""
    import onnx_ir

    names = source.input_names
    inputs = {name: torch.zeros(2, 7, dtype=torch.int64) for name in names}
    inputs["attention_mask"][0], inputs["attention_mask"][1, :4] = 1, 1
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), suppress_hf_logging():
            program = torch.onnx.export(
                source.module, kwargs=inputs, opset_version=_OPSET, verbose=False,
                dynamic_shapes={name: {0: "batch", 1: "length"} for name in names},
                output_names=["logits" if source.module.pooling is None else "sentence_embedding"],
            )  # fmt: skip
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"torch.onnx cannot export {source.runner.loaded.name} "
            f"({format_first_line(error.__cause__ or error)[:200]}). Choose another architecture."
        ) from error
    finally:
        logger.setLevel(level)
    assert program
    # The metadata has stack traces, with the paths of this machine.
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    model = program.model_proto
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        del value.metadata_props[:]
    return model


def write_metadata(source: ExportSource, precision: str, output_directory: Path) -> None:
    """Write config.json and the tokenizer, which pads and truncates as the graph requires.

    Only listed fields are written, since the original files can hold paths and code references.
    """
    original, max_length = source.tokenizer, source.fields["max_length"]
    backend = Tokenizer.from_str(original.backend_tokenizer.to_str())
    # A decoder's head finds the last token by the config's padding id.
    pad_id = source.module.model.config.pad_token_id
    if not 0 <= pad_id < backend.get_vocab_size():
        pad_id = original.pad_token_id or 0
    transformers.TokenizersBackend(
        tokenizer_object=backend, model_input_names=source.input_names, model_max_length=max_length,
        truncation_side=original.truncation_side, **original.special_tokens_map,
        extra_special_tokens=list(original.extra_special_tokens),
    ).save_pretrained(output_directory)  # fmt: skip
    backend.enable_padding(pad_id=pad_id, pad_token=backend.id_to_token(pad_id))
    backend.enable_truncation(max_length, direction=original.truncation_side)
    backend.save(str(output_directory / "tokenizer.json"), pretty=False)
    config_text = json.dumps(source.fields | {"precision": precision}, indent=2, ensure_ascii=False)
    (output_directory / "config.json").write_text(config_text + "\n", encoding="utf-8")

"""Running an exported directory in ONNX Runtime, behind the interface of a torch model."""

from typing import Any

import torch
import transformers
from transformers.utils import ModelOutput

from hfkit.engine.architectures import UNKNOWN
from hfkit.engine.linear.tiled import Workspace
from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.model_files import (
    EXPORT_FORMAT,
    EXPORT_KEY,
    check_onnx_installed,
    read_json_object,
)
from hfkit.engine.loading.models import LoadedModel
from hfkit.engine.loading.tokenizers import load_tokenizer
from hfkit.engine.memory import get_available_memory
from hfkit.engine.precision import PrecisionPolicy
from hfkit.engine.runner import ModelRunner
from hfkit.errors import InputError, format_first_line
from hfkit.options import ModelOptions

_BATCH_TOKENS = 512  # the activations of a larger batch leave the CPU cache


class OnnxModel(torch.nn.Module):
    """An exported graph. An embedder also has the attributes that a SentenceTransformer has."""

    def __init__(self, session: Any, config: Any, tokenizer: Any) -> None:
        super().__init__()
        self.session, self.config, self.tokenizer = session, config, tokenizer
        self.input_names = [value.name for value in session.get_inputs()]
        self.output_name = session.get_outputs()[0].name
        self.exported_architecture = config.architectures[0]
        # It has no storage: results count a model's parameters.
        self.weights = torch.nn.Parameter(torch.empty(config.parameter_count, device="meta"))
        self.max_seq_length, self.truncate_dim = config.max_length, None
        self.similarity_fn_name = getattr(config, "similarity", None)

    def forward(self, input_ids: torch.Tensor, **inputs: torch.Tensor) -> ModelOutput:
        """Return the graph's one output, `logits` or `sentence_embedding`."""
        inputs = {"input_ids": input_ids, "token_type_ids": torch.zeros_like(input_ids)} | inputs
        [output] = self.session.run(None, {name: inputs[name].numpy() for name in self.input_names})
        return ModelOutput({self.output_name: torch.from_numpy(output)})

    @property
    def base_model(self) -> None:
        """The graph has no submodules to inspect."""


def create_session(model: str | bytes) -> Any:
    """Return a CPU session, with torch's thread count, for a path or a serialized graph."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    # Idle threads would otherwise spin between runs, and slow down tokenization.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def load_onnx_runner(checkpoint: Checkpoint, options: ModelOptions) -> ModelRunner:
    """Load an export. The runner's batches have equal lengths, so nothing is padded."""
    check_onnx_installed("onnxruntime")
    name, fields = checkpoint.name, read_json_object(checkpoint.directory / "config.json")
    if fields[EXPORT_KEY] != EXPORT_FORMAT:
        raise InputError(f"{name} is in export format {fields[EXPORT_KEY]}. Upgrade hfkit.")
    if options.precision not in ("auto", fields["precision"]):
        raise InputError(
            f"{name} was exported in {fields['precision']}, so --precision cannot be "
            f"{options.precision}. Omit it, or export the original model again."
        )
    if options.device not in (None, "auto", "cpu"):
        raise InputError(f"{name} is an ONNX export, which runs on the CPU. Omit --device.")
    tokenizer = load_tokenizer(checkpoint, options)
    try:
        session = create_session(str(checkpoint.weights[0]))
    except Exception as error:  # ONNX Runtime's exceptions have no other common base class
        raise InputError(
            f"Cannot load {name}: {format_first_line(error)}. Copy or export it again."
        ) from error
    config = transformers.PreTrainedConfig(**fields, attn_implementation="eager")
    config.max_length = config.max_position_embeddings = fields["max_length"]
    config.pad_token_id = tokenizer.pad_token_id
    model, device = OnnxModel(session, config, tokenizer), torch.device("cpu")
    return ModelRunner(
        model, LoadedModel(model, tokenizer, name), UNKNOWN, causal=False, packed=False,
        device=device, precision=PrecisionPolicy(f"ONNX {fields['precision']} as loaded"),
        max_batch_tokens=_BATCH_TOKENS, activation_budget_bytes=get_available_memory(None),
        workspace=Workspace(device, False, None),
    )  # fmt: skip

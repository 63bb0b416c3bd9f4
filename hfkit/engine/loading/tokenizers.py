"""Loading the tokenizer of a checkpoint, so that it gives the ids of its tokenizer.json."""

import json
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.load_errors import convert_load_errors
from hfkit.engine.loading.model_files import read_json_object
from hfkit.errors import InputError
from hfkit.options import ModelOptions

# Settings of tokenizer_config.json that override a field of one component of tokenizer.json.
_CONFIG_OVERRIDES = (
    ("do_lower_case", "normalizer", "BertNormalizer", "lowercase"),
    ("strip_accents", "normalizer", "BertNormalizer", "strip_accents"),
    ("tokenize_chinese_chars", "normalizer", "BertNormalizer", "handle_chinese_chars"),
    ("add_prefix_space", "pre_tokenizer", "ByteLevel", "add_prefix_space"),
    ("add_prefix_space", "post_processor", "RobertaProcessing", "add_prefix_space"),
)
# A tokenizer class can set these as class attributes, which `init_kwargs` does not record.
_CLASS_SETTINGS = ("model_input_names", "padding_side", "truncation_side", "model_max_length")
_EMPTY_MODEL = {"type": "BPE", "vocab": {}, "merges": []}


def load_tokenizer(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    """Load the tokenizer of `checkpoint`, with the pipeline that its tokenizer.json defines."""
    with convert_load_errors(checkpoint.name, options.trust_remote_code):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.directory, trust_remote_code=options.trust_remote_code
        )
        # With no files, transformers builds a tokenizer that has only special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise InputError(
                f"{checkpoint.name} has no tokenizer. Save it in the model's directory."
            )
        return restore_published_pipeline(tokenizer, checkpoint.directory)


def restore_published_pipeline(tokenizer: Any, directory: Path) -> Any:
    """Return `tokenizer`, loaded from `directory`, with the components of its tokenizer.json.

    A model-specific tokenizer class of transformers reads the vocabulary from that file and builds
    the other components itself. If they differ from the file's, the result has the generic class,
    so that AutoTokenizer reads a saved copy verbatim. A class with language codes is kept.
    """
    if not isinstance(tokenizer, transformers.TokenizersBackend):
        return tokenizer
    clear_padding_and_truncation(tokenizer)
    is_rebuilt = type(tokenizer).__module__.startswith("transformers.models.")
    if not is_rebuilt or not (directory / "tokenizer.json").is_file():
        return tokenizer

    state, backend = _read_tokenizer_state(directory), tokenizer.backend_tokenizer
    has_language_codes = hasattr(tokenizer, "src_lang")
    sets_template = has_language_codes or tokenizer.init_kwargs.get("add_eos_token")
    components = ["normalizer", "pre_tokenizer", "decoder"]
    if state.get("post_processor") and not sets_template:
        components.append("post_processor")
    if _has_equal_pipeline(backend, state, components):
        return tokenizer

    published = Tokenizer.from_str(json.dumps(state))
    for component in ("model", *components):
        setattr(backend, component, getattr(published, component))
    restored = tokenizer if has_language_codes else _convert_to_generic_class(tokenizer)
    restored.has_restored_pipeline = True
    return restored


def get_tokenizer_settings(tokenizer: Any) -> dict[str, str]:
    """Return a setting for run settings and cache keys if the ids differ from AutoTokenizer's."""
    is_restored = getattr(tokenizer, "has_restored_pipeline", False)
    return {"tokenizer": "tokenizer.json"} if is_restored else {}


def clear_padding_and_truncation(tokenizer: Any) -> None:
    """Remove the backend's padding and truncation, which tokenizer.json stores with it."""
    if isinstance(tokenizer, transformers.TokenizersBackend):
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()


def _read_tokenizer_state(directory: Path) -> dict[str, Any]:
    """Read tokenizer.json, and apply the explicit settings of tokenizer_config.json to it."""
    state = read_json_object(directory / "tokenizer.json")
    config = read_json_object(directory / "tokenizer_config.json")
    for setting, component, component_type, field in _CONFIG_OVERRIDES:
        has_component = (state.get(component) or {}).get("type") == component_type
        if has_component and config.get(setting) is not None:
            state[component][field] = config[setting]
    return state


def _has_equal_pipeline(backend: Any, state: dict[str, Any], components: list[str]) -> bool:
    """Compare `components` and the model's options, without building the vocabulary again."""
    actual = _serialize_pipeline(backend)
    # The round trip converts components in an older serialization format to the current one.
    minimal_state = {name: state.get(name) for name in components} | {"model": _EMPTY_MODEL}
    expected = _serialize_pipeline(Tokenizer.from_str(json.dumps(minimal_state)))
    expected_model = {"type": actual["model"]["type"]} | state["model"]  # older files have no type
    model_options = actual["model"].keys() - {"vocab", "merges"}
    return all(actual[name] == expected[name] for name in components) and all(
        (actual["model"][name] or None) == (expected_model.get(name) or None)
        for name in model_options
    )


def _serialize_pipeline(backend: Any) -> dict[str, Any]:
    """Return the state of `backend` without the options that change neither ids nor decoding."""

    def drop_trim_offsets(fields: dict[str, Any]) -> dict[str, Any]:
        fields.pop("trim_offsets", None)
        return fields

    state = json.loads(backend.to_str(), object_hook=drop_trim_offsets)
    if (state["decoder"] or {}).get("type") == "ByteLevel":
        state["decoder"] = "ByteLevel"
    return state


def _convert_to_generic_class(tokenizer: Any) -> Any:
    # With either flag, the constructor would replace the post-processor.
    excluded = ("add_bos_token", "add_eos_token", "vocab", "merges", "vocab_file", "merges_file")
    settings = {key: value for key, value in tokenizer.init_kwargs.items() if key not in excluded}
    settings |= {name: getattr(tokenizer, name) for name in _CLASS_SETTINGS}
    return transformers.TokenizersBackend(tokenizer_object=tokenizer.backend_tokenizer, **settings)

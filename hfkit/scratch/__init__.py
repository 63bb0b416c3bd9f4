"""Small language models for teaching. Importing this registers them with the Auto classes."""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from hfkit.scratch.gpt import GptForCausalLM
from hfkit.scratch.mlp import MlpForCausalLM
from hfkit.scratch.ngram import NgramForCausalLM

for _model_class in (NgramForCausalLM, MlpForCausalLM, GptForCausalLM):
    AutoConfig.register(_model_class.config_class.model_type, _model_class.config_class)
    for _auto_class in (AutoModel, AutoModelForCausalLM):
        _auto_class.register(_model_class.config_class, _model_class)

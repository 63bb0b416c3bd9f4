"""Option groups expand into the keywords of the public functions."""

import inspect
import pydoc
from dataclasses import fields

import pytest

import hfkit
from hfkit.options import ModelOptions, TrainingOptions, build_options

FUNCTIONS_WITH_GROUPS = (
    "embed evaluate finetune generate inspect load_embedder load_index load_lm load_pairs "
    "load_predictor perplexity predict score search sts train_translator translate words"
).split()


@pytest.mark.parametrize("name", FUNCTIONS_WITH_GROUPS)
def test_signature_has_no_variadic_keywords(name):
    parameters = inspect.signature(getattr(hfkit, name)).parameters.values()

    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters)


@pytest.mark.parametrize("name", FUNCTIONS_WITH_GROUPS)
def test_unknown_keyword_raises_type_error(name):
    with pytest.raises(TypeError, match=rf"{name}\(\) got an unexpected keyword argument 'devise'"):
        getattr(hfkit, name)(devise="cpu")


def test_keyword_excluded_from_a_group_raises_type_error():
    with pytest.raises(TypeError, match="max_memory"):
        hfkit.embed("a", max_memory="1GB")


def test_train_rejects_a_keyword_of_the_other_model_type():
    with pytest.raises(TypeError, match="heads"):
        hfkit.train("words", "sample", heads=2)


def test_signature_shows_the_defaults_of_a_group():
    parameters = inspect.signature(hfkit.finetune).parameters

    for field in fields(TrainingOptions):
        assert parameters[field.name].default == field.default


@pytest.mark.parametrize(
    ("name", "expected"), [("perplexity", "precision: str = 'auto'"), ("train", "negative=5")]
)
def test_help_shows_keywords_with_their_defaults(name, expected):
    assert expected in pydoc.render_doc(getattr(hfkit, name))


def test_build_options_takes_only_the_fields_of_its_group():
    actual = build_options(ModelOptions, {"device": "cpu", "sheet": "a"})

    assert actual == ModelOptions(device="cpu")

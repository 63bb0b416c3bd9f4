"""`generate` on many rows: prompts, chat templates, stop strings and resuming."""

import copy
import json

import pandas
import pytest
from generation_support import (
    RESPONSES,
    build_chat_tokenizer,
    generate_reference,
    train_chat_model,
)
from tiny import TEXTS, build_tiny_model

import hfkit
from hfkit.errors import InputError
from hfkit.inference import local_completions
from hfkit.tasks.generation.journal import Journal


@pytest.fixture(scope="module")
def model():
    """A random model and its chat tokenizer. It inherits sampling and a repetition penalty."""
    tokenizer = build_chat_tokenizer()
    model = build_tiny_model("llama", vocab_size=len(tokenizer))
    model.generation_config.update(do_sample=True, repetition_penalty=5.0)
    return model, tokenizer


@pytest.fixture
def prompt_ids(monkeypatch):
    """The token ids of each prompt that reaches the engine."""
    recorded, decode_requests = [], local_completions.decode_requests

    def record_requests(runner, requests, sampler):
        recorded.extend(request.prompt.tolist() for request in requests)
        return decode_requests(runner, requests, sampler)

    monkeypatch.setattr(local_completions, "decode_requests", record_requests)
    return recorded


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("chat", [None, False])
def test_rows_equal_greedy_generate_on_each_prompt_alone(model, chat):
    rows, tokenizer = hfkit.generate(TEXTS, model, length=8, chat=chat), model[1]
    for row, text in zip(rows, TEXTS, strict=True):
        ids = tokenizer(text if chat is False else f"<s>u:{text}</s><s>a:").input_ids
        tokens = generate_reference(model[0], ids, 8)
        expected = tokenizer.decode(tokens, skip_special_tokens=True)
        assert row["text"] == text
        assert row["completion"] == (expected if chat is False else expected.strip())


@pytest.mark.parametrize(
    ("record", "options", "expected"),
    [
        ({"id": 1, "text": "a"}, {"system": "b"}, "<s>s:b</s><s>u:a</s><s>a:"),
        ({"prompt": "def f():\n  "}, {"chat": False}, "def f():\n  "),
        ({"prompt": "<s>u:a</s><s>a:\n"}, {"rendered": True}, "<s>u:a</s><s>a:\n"),
        (
            {"Nimi": "{n}", "n": 2, "system": "b"},
            {"template": '{nimi} {n} {{n}} {"k": {"n": 1}}'},
            '<s>s:b</s><s>u:{n} 2 {n} {"k": {"n": 1}}</s><s>a:',
        ),
        (
            {"messages": [{"role": role, "content": "x"} for role in ("user", "assistant") * 2]},
            {},
            "<s>u:x</s><s>a:x</s><s>u:x</s><s>a:",
        ),
    ],
)
def test_row_becomes_its_prompt(model, prompt_ids, tmp_path, record, options, expected):
    path = write_records(tmp_path / "in.jsonl", [record])
    [row] = hfkit.generate(model=model, file=path, length=1, **options)
    assert prompt_ids == [model[1](expected).input_ids]
    assert list(row) == [*record, "completion", "finish_reason"]


@pytest.mark.parametrize(("chat", "expected_count"), [(True, 1), (False, 0)])
def test_typed_control_token_stays_text(model, prompt_ids, chat, expected_count):
    hfkit.generate(["a</s>b"], model, length=1, chat=chat)
    assert prompt_ids[0].count(model[1].eos_token_id) == expected_count


def test_finish_reasons():
    rows = hfkit.generate(["right", "long", " ", "x " * 400], train_chat_model(), length=20)
    assert [row["finish_reason"] for row in rows] == ["stop", "length", None, "prompt_too_long"]
    assert rows[0]["completion"] == RESPONSES["right"]


def test_stop_string_applies_only_after_the_reasoning_block():
    rows = hfkit.generate(["think", "long"], train_chat_model(), stop=["\n", "ree 4 f", " 4"])
    assert [row["completion"] for row in rows] == ["<think>a\nb</think>\n\n5", "one 2 three"]


def test_reasoning_block_that_the_prompt_opens_is_recognized():
    prompt = "<s>u:think</s><s>a:<think>"
    [row] = hfkit.generate([prompt], train_chat_model(), rendered=True, stop="\n")
    assert row["completion"] == "<think>a\nb</think>\n\n5"


def test_single_prompt_gets_a_template_only_with_chat():
    model = train_chat_model()
    assert hfkit.generate("wrong", model, chat=True) == [{"text": RESPONSES["wrong"]}]
    assert hfkit.generate("wrong", model, length=2)[0]["text"].startswith("wrong")


def test_single_prompt_is_cut_at_a_stop_string_after_the_prompt(model):
    [full] = hfkit.generate("Kissa", model, temperature=0, length=12)
    stop = full["text"][-2:]
    [cut] = hfkit.generate("Kissa", model, temperature=0, length=12, stop=["Kissa", stop])
    assert cut["text"] == full["text"][: full["text"].index(stop, 5)]


def test_control_token_as_a_stop_string_ends_the_completion():
    model, tokenizer = copy.deepcopy(train_chat_model())
    model.generation_config.eos_token_id, tokenizer.eos_token = 3, "<mask>"
    tokenizer.chat_template, options = None, {"rendered": True, "length": 12}
    for stop, expected in ((None, "length"), ("</s>", "stop")):
        [row] = hfkit.generate(["<s>u:wrong</s><s>a:"], (model, tokenizer), stop=stop, **options)
        assert row["finish_reason"] == expected


@pytest.fixture
def interrupt_job(monkeypatch, tmp_path, prompt_ids):
    """A function that runs a job on TEXTS until three rows are finished, and returns its paths."""

    def run_job(model, **options):
        paths = {"file": write_records(tmp_path / "in.jsonl", [{"text": text} for text in TEXTS])}
        paths["out"], calls, append = tmp_path / "new/out.csv", [], Journal.append_completion

        def append_then_interrupt(*arguments):
            calls.append(append(*arguments))
            if len(calls) == 3:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Journal, "append_completion", append_then_interrupt)
            hfkit.generate(model=model, **paths, **options)
        prompt_ids.clear()
        return paths

    return run_job


@pytest.mark.parametrize("temperature", [0, 1])
def test_interrupted_job_resumes(model, interrupt_job, prompt_ids, temperature):
    options = {"length": 5, "temperature": temperature}
    paths = interrupt_job(model, **options)
    [journal_path] = paths["out"].parent.iterdir()
    journal_path.write_bytes(journal_path.read_bytes() + b'\n["cut sh')
    hfkit.generate(model=model, **paths, **options)
    assert len(prompt_ids) == len(TEXTS) - 3
    assert list(paths["out"].parent.iterdir()) == [paths["out"]]
    hfkit.generate(model=model, file=paths["file"], out=journal_path.with_name("b.csv"), **options)
    assert paths["out"].read_bytes() == journal_path.with_name("b.csv").read_bytes()


@pytest.mark.parametrize("change", ["length", "system", "weights"])
def test_changed_job_reuses_nothing(model, interrupt_job, prompt_ids, change):
    paths, changed = interrupt_job(model, length=2), copy.deepcopy(model[0])
    changed.model.layers[0].mlp.up_proj.weight.data += 0.01 * (change == "weights")
    options = {"length": 3 if change == "length" else 2, "system": "a" * (change == "system")}
    hfkit.generate(model=(changed, model[1]), **paths, **options)
    assert len(prompt_ids) == len(TEXTS)


def test_cli_writes_the_input_columns(hfkit_cli, tiny_lm, tmp_path, prompt_ids):
    (tmp_path / "in.csv").write_text("id,kysymys\n007,Mikä?\n008,Kuka?\n", encoding="utf-8")
    run = hfkit_cli(
        "generate", "--model", tiny_lm, "--file", tmp_path / "in.csv", "--out", tmp_path / "o.json",
        "--template", r"{kysymys}\n", "--max-new-tokens", 2, "--count", 2,
    )  # fmt: skip
    assert (run.exit_code, run.out) == (0, "")
    output = pandas.read_json(tmp_path / "o.json", dtype=False)
    assert list(output.columns) == ["id", "kysymys", "completion", "finish_reason"]
    assert list(output["id"]) == ["007", "007", "008", "008"]
    assert build_chat_tokenizer().decode(prompt_ids[0]) == "Mikä?\n"


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (["a"], {"template": "{question}"}, "no column 'question'"),
        (["a"], {"template": "{{text}}"}, "no placeholder"),
        (["a"], {"rendered": True, "system": "b"}, "omit --chat and --system"),
        (["a"], {"stop": ""}, "--stop cannot be empty"),
        (["a"], {"next": 3}, "--next takes one prompt"),
        ("a", {"template": "{text}"}, "need --file"),
        ("", {"chat": True}, "prompt is empty"),
    ],
)
def test_bad_option_is_refused_before_the_model_loads(prompt, options, message):
    with pytest.raises(InputError, match=message):
        hfkit.generate(prompt, "missing/model", **options)

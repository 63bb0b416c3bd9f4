"""Batch generation against transformers, CTranslate2 and llama.cpp, and evaluation against lm-eval.

PROMPT_COUNT and QUESTION_COUNT reduce the work, and BATCH_SIZES lists the peers' batch sizes.
The last column counts the completions that differ from hfkit's.
`llama.cpp` needs `llama-server` on the PATH, and HFKIT_GGUF set to the model's F32 or Q8_0 file.
"""

import gzip
import json
import os
import subprocess
import tempfile
import time
from functools import partial
from itertools import islice
from typing import Any

import timing
import torch
import transformers

import hfkit
from hfkit.cli.process import configure_process

MODEL, NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 128
PROMPT_COUNT = int(os.environ.get("PROMPT_COUNT", 128))
QUESTION_COUNT = int(os.environ.get("QUESTION_COUNT", 100))
BATCH_SIZES = list(map(int, os.environ.get("BATCH_SIZES", "16,32,64").split(",")))
PRECISIONS = os.environ.get("PRECISIONS", "float32,int8").split(",")


def read_records(name: str, count: int) -> list[dict[str, Any]]:
    open_file = gzip.open if name.endswith(".gz") else open
    with open_file(timing.get_data_path(name), "rt", encoding="utf-8") as file:
        return list(map(json.loads, islice(file, count)))


def read_prompts(count: int = PROMPT_COUNT) -> list[str]:
    """Return Dolly's instructions, each followed by its context."""
    rows = read_records("instructions/dolly-en.jsonl.gz", count)
    return [f"{row['instruction'].strip()}\n\n{row['context'].strip()}".strip() for row in rows]


def encode_prompts(tokenizer: Any, prompts: list[str]) -> list[list[int]]:
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]


def build_hfkit_run(prompts: list[str], precision: str, model: Any = MODEL) -> Any:
    """Each call includes tokenization, and the precision check of int8."""
    model = hfkit.load_lm(model, precision=precision)
    hfkit.generate(prompts[:8], model, length=40)  # caches the weights, as a peer's loading does
    return lambda: [row["completion"] for row in hfkit.generate(prompts, model, length=NEW_TOKENS)]


def generate_in_batches(model: Any, tokenizer: Any, prompts: list[str], size: int) -> list[str]:
    """Batched `generate`, with the prompts sorted by length to minimize the padding."""
    sequences, texts = encode_prompts(tokenizer, prompts), {}
    order = sorted(range(len(prompts)), key=lambda index: len(sequences[index]))
    for start in range(0, len(order), size):
        indices = order[start : start + size]
        batch = tokenizer.pad({"input_ids": [sequences[i] for i in indices]}, return_tensors="pt")
        outputs = model.generate(
            **batch.to(model.device), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        new_tokens = outputs[:, batch["input_ids"].shape[1] :]
        decoded = tokenizer.batch_decode(new_tokens, skip_special_tokens=True)
        texts.update(zip(indices, decoded, strict=True))
    return [texts[index].strip() for index in range(len(prompts))]


def time_transformers() -> None:
    prompts = read_prompts()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    contenders = {"hfkit": build_hfkit_run(prompts, "float32")} | {
        f"generate, batch {size}": partial(generate_in_batches, model, tokenizer, prompts, size)
        for size in BATCH_SIZES
    }
    timing.compare_timings(f"{len(prompts)} Dolly prompts", contenders, timing.count_mismatches, 1)


def time_ctranslate2() -> None:
    import ctranslate2

    prompts, tokenizer = read_prompts(), transformers.AutoTokenizer.from_pretrained(MODEL)

    def run_peer(generator: Any, batch_size: int) -> list[str]:
        outputs = generator.generate_batch(
            list(map(tokenizer.convert_ids_to_tokens, encode_prompts(tokenizer, prompts))),
            max_batch_size=batch_size, max_length=NEW_TOKENS, include_prompt_in_result=False,
        )  # fmt: skip
        sequences = [output.sequences_ids[0] for output in outputs]
        return [
            text.strip() for text in tokenizer.batch_decode(sequences, skip_special_tokens=True)
        ]

    with tempfile.TemporaryDirectory() as directory:
        ctranslate2.converters.TransformersConverter(MODEL).convert(directory, force=True)
        for precision in PRECISIONS:
            generator = ctranslate2.Generator(  # a batch for each core
                directory, compute_type=precision, intra_threads=1,
                inter_threads=torch.get_num_threads(),
            )  # fmt: skip
            contenders = {"hfkit": build_hfkit_run(prompts, precision)} | {
                f"CTranslate2, batch {size}": partial(run_peer, generator, size)
                for size in BATCH_SIZES
            }
            title = f"{len(prompts)} Dolly prompts, {precision}"
            timing.compare_timings(title, contenders, timing.count_mismatches, 1)


def time_llama_cpp() -> None:
    prompts, path, slot_count = read_prompts(), os.environ["HFKIT_GGUF"], BATCH_SIZES[-1]
    arguments = ["-m", path, "--host", "127.0.0.1", "--port", 8471, "--parallel", slot_count]
    arguments += ["--ctx-size", 2048 * slot_count, "--threads", torch.get_num_threads()]
    command = ["llama-server", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            options = {"base_url": "http://127.0.0.1:8471/v1", "concurrency": slot_count}
            time.sleep(1)
            hfkit.generate("Hello", "model", length=1, **options)  # retries until it is ready

            def run_peer() -> list[str]:
                rows = hfkit.generate(prompts, "model", length=NEW_TOKENS, **options)
                return [row["completion"] for row in rows]

            precision = "int8" if "q8" in path.lower() else "float32"
            contenders = {"hfkit": build_hfkit_run(prompts, precision)}
            contenders[f"llama-server, {slot_count} slots"] = run_peer
            title = f"{len(prompts)} Dolly prompts, {precision}"
            timing.compare_timings(title, contenders, timing.count_mismatches, 1)
        finally:
            server.terminate()


def time_gpu() -> None:
    """SmolLM2, and four layers of Viking-7B's shape, whose random weights never end a response."""
    prompts = read_prompts(1000)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    viking = transformers.LlamaConfig(
        vocab_size=131_072, hidden_size=4096, intermediate_size=11_008, num_hidden_layers=4
    )
    auto_class, dtype = transformers.AutoModelForCausalLM, torch.bfloat16
    with torch.device("cuda"):
        models = {
            "SmolLM2": auto_class.from_pretrained(MODEL, dtype=dtype),
            "Viking's shape": auto_class.from_config(viking, dtype=dtype).eval(),
        }
    for name, model in models.items():
        contenders = {"hfkit": build_hfkit_run(prompts, "bfloat16", (model, tokenizer))} | {
            f"generate, batch {size}": partial(generate_in_batches, model, tokenizer, prompts, size)
            for size in (128, 256, 512)
        }
        timing.compare_timings(f"{name}, 1,000 prompts, bf16", contenders, timing.count_mismatches)


def compare_with_lm_eval(name: str, rows: list[Any], new_tokens: int, stop: list[str]) -> None:
    """The first five of `rows` are the few-shot examples of both sides, with no chat template."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    shots, questions, model = rows[:5], rows[5:], hfkit.load_lm(MODEL, precision="float32")
    answers = [
        row["answer"] if isinstance(row["answer"], str) else row["answer"][0] for row in shots
    ]
    prefix = "".join(
        f"Question: {row['question']}\nAnswer: {answer}\n\n"
        for row, answer in zip(shots, answers, strict=True)
    )
    keywords = {"until": stop, "max_gen_toks": new_tokens, "do_sample": False}
    requests = [
        Instance(
            "generate_until", {}, (f"{prefix}Question: {row['question']}\nAnswer:", keywords), 0
        )
        for row in questions
    ]

    def run_hfkit() -> list[str]:
        result = hfkit.evaluate(
            model, {"train": shots, "test": questions}, task="generation", shots=5, chat=False,
            max_new_tokens=new_tokens, stop=stop,
        )  # fmt: skip
        return [item["completion"] for item in result.items]

    contenders = {"hfkit": run_hfkit}
    for size in BATCH_SIZES:
        peer = HFLM(MODEL, device="cpu", dtype="float32", batch_size=size)
        contenders[f"lm-eval, batch {size}"] = partial(peer.generate_until, requests, True)
    title = f"{name}, 5-shot, {len(questions)} rows"
    timing.compare_timings(title, contenders, timing.count_mismatches, 1)


def time_gsm8k() -> None:
    rows = read_records("generation/gsm8k/train.jsonl", 5)
    rows += read_records("generation/gsm8k/test.jsonl", QUESTION_COUNT)
    compare_with_lm_eval("GSM8K", rows, 256, ["Question:"])


def time_nq_open() -> None:
    rows = read_records("generation/NQ-open.dev.jsonl", 5 + QUESTION_COUNT)
    compare_with_lm_eval("NQ-open", rows, 256, ["\n", ".", ","])


if __name__ == "__main__":
    configure_process()
    timing.main(
        {
            "transformers": time_transformers,
            "ctranslate2": time_ctranslate2,
            "gsm8k": time_gsm8k,
            "nq-open": time_nq_open,
        }
        | ({"llama.cpp": time_llama_cpp} if "HFKIT_GGUF" in os.environ else {})
        | ({"gpu": time_gpu} if torch.cuda.is_available() else {})
    )

"""hfkit score"""

from pathlib import Path
from typing import Any

import hfkit
from hfkit.cli.command import RESULT_OUTPUT, define_command
from hfkit.cli.output import Destination
from hfkit.errors import InputError
from hfkit.options import Option


@define_command(
    hfkit.score,
    output=["segments", *RESULT_OUTPUT],
    hypotheses=Option(
        "A system's output, one segment per line. Repeatable.", list[str], "FILE", "--hyp"
    ),
    references=Option("A reference. Repeatable.", list[str], "FILE", "--ref"),
    metrics=Option(
        "bleu, chrf, chrf++, ter, rouge, rouge1, rouge2, rougeL, rougeLsum, rougeS, meteor, "
        "bertscore or evaluate:ID. Repeatable. Default: bleu, chrf and rouge.",
        list[str],
        flags="--metric",
    ),
    hyp_text=Option("A hypothesis. Repeatable, one per system.", list[str], "TEXT", default=None),
    ref_text=Option("A reference for --hyp-text. Repeatable.", list[str], "TEXT", default=None),
    file=Option("A table; --hyp, --ref, --src and --human then name columns.", Path),
    sources=Option("The source texts, for a metric that requires them.", str, "FILE", "--src"),
    human=Option("Human scores to correlate with, one per --hyp.", list[str], "FILE"),
    runs=Option("Retrieval: a TREC run. Repeatable.", list[Path], "FILE", "--run"),
    qrels=Option("Retrieval: the relevance judgments of --run.", Path),
    explain=Option("Show the computation for one pair.", bool),
    normalize=Option(
        "Apply Unicode NFC normalization (default).", bool, flags="--normalize/--no-normalize"
    ),
    vowel_marks=Option(
        "Keep Arabic diacritics (default). ROUGE always removes them.",
        bool,
        flags="--vowel-marks/--no-vowel-marks",
    ),
    lowercase=Option("BLEU, chrF: ignore case.", bool),
    tokenize=Option("BLEU: a sacrebleu tokenizer. Default: by script."),
    smooth=Option("BLEU: the smoothing method: exp (default), floor, add-k or none."),
    smooth_value=Option("BLEU: the smoothing value for floor and add-k.", float),
    max_order=Option("BLEU: the maximum n-gram order. Default: {default}.", int),
    chrf_beta=Option("chrF: the weight of recall. Default: {default}.", int),
    ter_case_sensitive=Option("TER: preserve case.", bool),
    ter_normalized=Option("TER: tokenize punctuation.", bool),
    stem=Option("ROUGE, METEOR: the stemmer, such as en, fi, sv or ar.", metavar="LANGUAGE"),
    rouge_tokenizer=Option("ROUGE: unicode (default), or rouge-score to match that package."),
    skip=Option("ROUGE-S: the maximum skip distance. Default: unlimited.", int),
    model=Option("BERTScore: the encoder. Default: by language."),
    layer=Option("BERTScore: the layer.", int),
    idf=Option("BERTScore: weight tokens by inverse document frequency.", bool),
    rescale=Option("BERTScore: rescale with the baseline, so that unrelated text scores 0.", bool),
)
def main(
    destination: Destination,
    hyp_text: list[str] | None,
    ref_text: list[str] | None,
    **arguments: Any,
) -> None:
    """Compute BLEU, chrF, TER, ROUGE, METEOR and BERTScore, or score a TREC run.

    Every system gets confidence intervals, and a paired test against the first system.
    """
    has_files = arguments["hypotheses"] or arguments["references"] or arguments["file"]
    if (hyp_text or ref_text) and has_files:
        raise InputError("Pass either --hyp-text and --ref-text, or files, but not both.")
    if arguments["explain"] and destination.format:
        raise InputError("--format prints only the summary, so it cannot be used with --explain.")
    if hyp_text and ref_text:
        systems = {f"hypothesis {index}": [text] for index, text in enumerate(hyp_text, 1)}
        arguments |= {"hypotheses": systems, "references": [ref_text]}
    elif arguments["file"] is None:
        for name in ("hypotheses", "references"):
            arguments[name] = list(map(Path, arguments[name])) if arguments[name] else None
        arguments["sources"] = Path(arguments["sources"]) if arguments["sources"] else None
    destination.show(hfkit.score(**arguments))

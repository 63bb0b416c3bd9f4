"""Rank sentences by their probability under a language model. Copy this file and edit it.

python recipes/rank_sentences.py
"""

import hfkit

MODEL = "HuggingFaceTB/SmolLM2-135M"
CANDIDATES = [
    "The keys to the cabinet are on the table.",
    "The keys to the cabinet is on the table.",
    "The keys to cabinet the are on table the.",
]

with hfkit.verbose():
    result = hfkit.perplexity(CANDIDATES, MODEL, surprisal="words")

# Total surprisal is the sentence's negative log-probability. A mean would favor long sentences.
for item in sorted(result.items, key=lambda item: item["nll"]):
    top_word = max(item["surprisal"], key=lambda word: word["bits"])
    print(f"{item['nll']:5.1f} nats  {item['text']}  (highest surprisal: {top_word['text']})")

"""Tagged sentences for the NER tests, and their CoNLL serialization."""

SENTENCES = [
    (["Tove", "Jansson", "sanoi", '"', "NA", "#"], ["B-PER", "I-PER", "O", "O", "O", "O"]),
    (["Åbo", ",", "Malmö"], ["B-LOC", "O", "B-LOC"]),
]


def format_conll(sentences, line_format="{}\t{}", separator_line=""):
    """Format (words, tags) pairs with one line per word and `separator_line` between sentences."""
    blocks = (
        "".join(line_format.format(word, tag) + "\n" for word, tag in zip(words, tags, strict=True))
        for words, tags in sentences
    )
    return f"{separator_line}\n".join(blocks)

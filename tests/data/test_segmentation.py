"""Word and sentence segmentation in hfkit.data.language."""

from hfkit.data import language


def test_split_words_fast_path_matches_the_unicode_pattern():
    characters = [
        char for char in map(chr, range(0x3000)) if not language._COMPLEX_SCRIPT.match(char)
    ]
    text = " ".join(f"a{char}b {char}" for char in characters)
    assert language._PLAIN_WORD.findall(text) == language._WORD.findall(text)


def test_split_sentences_handles_abbreviations_quotes_and_other_scripts():
    sentences = [
        "Dr. J. Aho paid 3.5 euros, esim. kahvista.",
        '"Why?" he asked.',
        "هل أنت بخير؟",
        "好。",
        "Ok",
    ]
    assert language.split_sentences(" ".join(sentences)) == sentences

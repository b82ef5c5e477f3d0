import gzip

import pytest

from lm import NgramModel, arpa

ARPA = """\\data\\
ngram 1=7
ngram 2=3

\\1-grams:
-99\t<s>\t-0.5
-0.9\t</s>
-0.8\t<space>\t0.1
-0.7\td\t-0.2
-0.6\te\t-99
-1.1\tl
-1.2\ta\t-0.3

\\2-grams:
-0.1\t<s> d
-0.2\te <space>
-0.4\tl a

\\end\\
"""
DE_LA_LOG_PROB = -0.1 + (-0.2 - 0.6) - 0.2 + (0.1 - 1.1) - 0.4 + (-0.3 - 0.9)


@pytest.fixture
def load_arpa(tmp_path):
    def load_arpa(content):
        (tmp_path / "model.arpa").write_bytes(content if isinstance(content, bytes) else content.encode())
        return NgramModel.from_arpa(tmp_path / "model.arpa")

    return load_arpa


@pytest.mark.parametrize(
    "content",
    [
        *(ARPA.replace("<space>", space) for space in ("<space>", "<SPACE>", "<sp>", "▁", "|")),
        gzip.compress(ARPA.encode()),
        ARPA.replace("\n", "\r\n"),
        "\ufeff" + ARPA,
        "Made by a toolkit\n\n" + ARPA,
        ARPA.replace("\t", "  "),
        ARPA.replace("ngram 1=7", "ngram  1=      7"),
        ARPA.replace("\n\n\\end", "\n\\end"),
    ],
    ids=range(12),
)
def test_dialects_give_the_same_score(load_arpa, content):
    assert load_arpa(content).score("de la") == pytest.approx(DE_LA_LOG_PROB)


def test_a_missing_unk_scores_as_in_kenlm(load_arpa):
    assert load_arpa(ARPA).score("?") == pytest.approx(-0.5 - 100 - 0.9)


def test_a_vertical_bar_is_literal_if_the_model_has_a_space_token(load_arpa):
    assert "|" in load_arpa(ARPA.replace("\tl", "\t|")).characters


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARPA.replace("\tl", "\tthe"), "word-level"),
        (b"mmap lm http://kheafield.com/code format version 5\n\0\0\xff", "KenLM binary"),
        (ARPA[:-30], "truncated"),
        (gzip.compress(ARPA.encode())[:-12], "truncated"),
        (ARPA.replace("-0.4\tl a\n", ""), "declares 3 2-grams"),
        (ARPA.replace("-0.4", "x"), "cannot parse"),
        (ARPA.replace("-0.4", "nan"), "not a log10 probability"),
        (ARPA.replace("l a", "l z"), "no 1-gram"),
        ("Martin\nPetit\n", "not an ARPA file"),
    ],
    ids=range(9),
)
def test_an_invalid_file_is_rejected_with_the_reason(load_arpa, content, message):
    with pytest.raises(ValueError, match=rf"model\.arpa: .*{message}"):
        load_arpa(content)


def test_an_invalid_encoding_is_rejected_with_the_line_number():
    with pytest.raises(ValueError, match="line 4 is not UTF-8 text"):
        arpa.parse("\\data\\\nngram 1=1\n\\1-grams:\n-1\té\n\\end\\\n".encode("latin-1"))

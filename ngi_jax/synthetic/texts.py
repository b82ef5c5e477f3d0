"""Texts for rendered images: words from word lists, numbers, dates and random strings."""

import random
import string
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ngi_jax.language.word_lists import parse_word_list
from ngi_jax.synthetic.record_texts import generate_number, generate_record

# The letters of the Latin-script languages of Europe, by language or group.
_EXTENDED_LETTERS = (
    *("àâæçéèêëîïôœùûüÿ", "äöüß", "áéíóúñãõìò", "åæøðþý", "ąćęłńóśźż", "čďěňřšťůžĺľŕ", "őű", "ăâîșț"),
    *("āēģīķļņūėįų", "çğışİ", "đċġħ", "ŵŷŋŧ"),
)
LETTERS = string.ascii_letters + "".join(
    sorted(
        {letter for group in _EXTENDED_LETTERS for letter in group + group.upper() if not letter.isascii()}
    )
)
# Each letter case's conversion function, and its number of vocabularies for each word list.
_LETTER_CASES: dict[str, tuple[Callable[[str], str], int]] = {
    "original": (str, 12),
    "title case": (str.title, 4),
    "uppercase": (str.upper, 6),
}
_VOCABULARY_SIZE = 2500  # about as large as a user's word list
_RECORDS, _RECORD_FRACTION = "records", 0.3  # whole register entries, relative to the other vocabularies
_WORD_COUNTS = (*[1] * 10, 2, 2, 2, 3, 3, 4, 5)
_PUNCTUATION_TEMPLATES = (
    *["{},", "{}."] * 4,
    "({})",
    "{};",
    "{}:",
    "{}?",
    "{}!",
    '"{}"',
    "{}-",
    "«{}»",
    "[{}]",
)
_ELISION_TEMPLATES = ("l'{}", "d'{}", "{}'s")
_SEPARATORS = (" ",) * 30 + ("-", "-", " - ", " – ", " — ", "@", ", ", " & ", "/")


class Vocabulary(NamedTuple):
    """A random sample of one word list in one letter case. Equal `source` values share a language."""

    source: str
    partition_index: int
    words: Sequence[str]

    def sample_text(self, rng: random.Random) -> str:
        """Returns a random word or short line."""
        if self.source == _RECORDS:
            return rng.choice(self.words)
        words = [self._sample_word(rng) for _ in range(rng.choice(_WORD_COUNTS))]
        return words[0] + "".join(rng.choice(_SEPARATORS) + word for word in words[1:])

    def _sample_word(self, rng: random.Random) -> str:
        word = generate_number(rng) if rng.random() < 0.04 else rng.choice(self.words)
        if word.islower() and rng.random() < 0.08:
            word = rng.choice(
                [word.capitalize(), word.capitalize(), rng.choice(_ELISION_TEMPLATES).format(word)]
            )
        return rng.choice(_PUNCTUATION_TEMPLATES).format(word) if rng.random() < 0.1 else word


@cache
def build_vocabularies(word_lists: tuple[str, ...], seed: int) -> Sequence[Vocabulary]:
    """Samples vocabularies from `word_lists`, or from pseudowords if empty, and adds numbers and strings."""
    rng, vocabularies = random.Random(seed), []
    weights_by_list = {Path(path).stem: _load_word_weights(path) for path in word_lists}
    for name, weights in (
        weights_by_list or {"pseudowords": {generate_pseudoword(rng): 1.0 for _ in range(_VOCABULARY_SIZE)}}
    ).items():
        for case, (convert_case, partition_count) in _LETTER_CASES.items():
            words = [
                convert_case(word)
                for word in rng.choices(
                    list(weights), list(weights.values()), k=partition_count * _VOCABULARY_SIZE
                )
            ]
            vocabularies += [
                Vocabulary(f"{name} {case}", index, words[index::partition_count])
                for index in range(partition_count)
            ]
    for name, generate in (("numbers", generate_number), ("strings", _generate_string)):
        partition_count = max(1, len(vocabularies) // 16)
        vocabularies += [
            Vocabulary(name, index, [generate(rng) for _ in range(_VOCABULARY_SIZE)])
            for index in range(partition_count)
        ]
    if names := [word for weights in weights_by_list.values() for word in weights if word.istitle()]:
        vocabularies += [
            Vocabulary(_RECORDS, index, [generate_record(rng, names) for _ in range(_VOCABULARY_SIZE)])
            for index in range(round(_RECORD_FRACTION * len(vocabularies)))
        ]
    return vocabularies


def _load_word_weights(path: str) -> dict[str, float]:
    """Returns the sampling weight of each renderable word.

    Counts are flattened so that rare words are sampled too. A list without counts is treated as a dictionary,
    whose long words are downweighted because running text has fewer of them.
    """
    allowed_characters = set(LETTERS + "'- ")
    counts = {
        word: count
        for word, count in parse_word_list(Path(path).read_bytes()).items()
        if allowed_characters.issuperset(word)
    }
    if not counts:
        raise ValueError(f"{path}: no word consists only of renderable characters ({LETTERS})")
    if max(counts.values()) > 1:
        return {word: count**0.6 for word, count in counts.items()}
    return {word: 0.7 ** max(len(word), 7) for word in counts}


def generate_pseudoword(rng: random.Random) -> str:
    onsets = [*"bcdfghjklmnprstvwxyz", "", "br", "ch", "gr", "pl", "qu", "st", "th", "tr"]
    syllables = (
        rng.choice(onsets) + rng.choice("aaeeeiioou") + rng.choice(["", "", "", *"lnrst"])
        for _ in range(rng.randint(1, 3))
    )
    return "".join(syllables)


def _generate_string(rng: random.Random) -> str:
    extended = rng.choice(_EXTENDED_LETTERS) + "aeinorst"
    characters = rng.choice(
        [string.ascii_uppercase + string.digits, string.ascii_letters, extended, extended.upper()]
    )
    return "".join(rng.choices(characters, k=rng.randint(1, 8)))

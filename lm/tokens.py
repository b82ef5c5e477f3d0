"""Text normalization, and the mapping from characters to token ids."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

UNKNOWN, START, STOP = 0, 1, 2
SPECIAL_TOKENS = ("<unk>", "<s>", "</s>")
CHUNK_SIZE = 1 << 15  # tokens; a chunk fits in the CPU cache, and page faults cost more than counting


def normalize_text(text: str) -> str:
    """Returns `text` in NFC, stripped, and with each run of whitespace replaced by one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_normalized(lines: str) -> bool:
    """Returns whether every line is nonempty and unchanged by `normalize_text`, without splitting `lines`."""
    joined = lines.replace("\n", " ")
    has_single_spaces = joined.isprintable() and "  " not in f" {joined} "  # no other whitespace is printable
    return has_single_spaces and unicodedata.is_normalized("NFC", joined)


def build_vocabulary(characters: Iterable[str]) -> tuple[str, ...]:
    """Returns the special tokens, then the characters in code point order, so that ids are deterministic."""
    return (*SPECIAL_TOKENS, *sorted(set(characters) - set(SPECIAL_TOKENS)))


def map_token_ids(
    source_vocabulary: Sequence[str], target_vocabulary: Sequence[str]
) -> Int[np.ndarray, " source_token"]:
    """Returns the id in `target_vocabulary` of each source token, or `UNKNOWN` if it has none."""
    token_ids = {token: token_id for token_id, token in enumerate(target_vocabulary)}
    return np.array([token_ids.get(token, UNKNOWN) for token in source_vocabulary], np.int32)


def encode_lines(lines: str, vocabulary: Sequence[str]) -> Int[np.ndarray, " token"]:
    """Returns the concatenated token ids of all lines, each between `START` and `STOP`, in the smallest
    unsigned dtype that fits the vocabulary.
    """
    ids_by_code_point = np.zeros(sys.maxunicode + 1, np.min_scalar_type(len(vocabulary)))
    ids_by_code_point[[ord(c) for c in vocabulary[len(SPECIAL_TOKENS) :]]] = range(
        len(SPECIAL_TOKENS), len(vocabulary)
    )
    ids_by_code_point[ord("\n")] = START
    text = "\n" + lines.replace("\n", "\n\n") + "\n"
    chunks = (
        text[start : start + CHUNK_SIZE].encode("utf-32-le") for start in range(0, len(text), CHUNK_SIZE)
    )
    tokens = np.concatenate([ids_by_code_point.take(np.frombuffer(chunk, np.uint32)) for chunk in chunks])
    tokens[np.flatnonzero(tokens == START)[1::2]] = STOP
    return tokens

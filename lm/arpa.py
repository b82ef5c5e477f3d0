"""Reads and writes character-level models in the ARPA format of KenLM, SRILM and IRSTLM."""

import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterator

import numpy as np

from lm.tokens import SPECIAL_TOKENS, build_vocabulary
from lm.trie import ARPA_LOG_ZERO, MAX_ORDER, ArpaSection, Level, Trie, build_levels

# The first of these in a model's vocabulary denotes space. Otherwise `▁` and `|` are literal characters.
SPACE_TOKENS = ("<space>", "<sp>", "▁", "|")
_KENLM_MAGIC = b"mmap lm "
_GZIP_MAGIC = b"\x1f\x8b"
_DATA_HEADER = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*\\data\\", re.MULTILINE)
_SECTION_HEADER = re.compile(r"^[ \t]*\\(?:(\d+)-grams:|end\\)", re.MULTILINE)


def is_model_file(content: bytes) -> bool:
    """Returns whether `content` looks like an ARPA, gzip or KenLM binary file rather than training text."""
    return content.startswith((_KENLM_MAGIC, _GZIP_MAGIC)) or bool(_DATA_HEADER.search(content[:4096]))


def parse(content: bytes) -> tuple[tuple[str, ...], tuple[Level, ...]]:
    """Parses an ARPA file.

    Args:
        content: the file's bytes, plain or gzipped.

    Returns:
        The vocabulary and the levels of a `Trie`.

    Raises:
        ValueError: the file is malformed, truncated, word-level or a KenLM binary.
    """
    sections = _split_sections(content)
    raw_tokens = [fields[1] for fields in map(bytes.split, sections[0]) if len(fields) > 1]
    tokens = _normalize_tokens([raw_token.decode() for raw_token in raw_tokens])
    vocabulary = build_vocabulary(tokens)
    token_ids = {token: token_id for token_id, token in enumerate(vocabulary)}
    ids_by_raw_token = {
        raw_token: token_ids[token] for raw_token, token in zip(raw_tokens, tokens, strict=True)
    }
    for token_id, special_token in enumerate(SPECIAL_TOKENS):
        ids_by_raw_token.setdefault(special_token.encode(), token_id)
    parsed_sections = [
        _parse_section(lines, order, ids_by_raw_token) for order, lines in enumerate(sections, 1)
    ]
    return vocabulary, build_levels(parsed_sections, len(vocabulary))


def format_lines(model: Trie) -> Iterator[str]:
    """Yields the lines of an ARPA file. Nine significant digits round-trip every float32."""
    raw_tokens = np.array([SPACE_TOKENS[0] if token == " " else token for token in model.vocabulary], object)
    yield "\\data\\\n"
    for order, level in enumerate(model.levels, 1):
        yield f"ngram {order}={len(level.keys)}\n"
    for order, (level, ngrams) in enumerate(zip(model.levels, model.expand_ngrams(), strict=True), 1):
        yield f"\n\\{order}-grams:\n"
        columns = level.log_probs.tolist(), raw_tokens[ngrams].tolist(), level.backoffs.tolist()
        for log_prob, ngram, backoff in zip(*columns, strict=True):
            yield f"{log_prob:.9g}\t{' '.join(ngram)}" + (f"\t{backoff:.9g}\n" if backoff else "\n")
    yield "\n\\end\\\n"


def _split_sections(content: bytes) -> list[list[bytes]]:
    """Returns each order's lines, after checking their count against the header.

    The lines stay bytes, which split only at ASCII whitespace, because a no-break space can be a token.
    """
    if content.startswith(_KENLM_MAGIC):
        raise ValueError("this is a KenLM binary; use the ARPA file that it was built from")
    if content.startswith(_GZIP_MAGIC):
        try:
            content = gzip.decompress(content)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError("the gzip file is truncated or corrupt") from error
    if not _DATA_HEADER.search(content):
        raise ValueError("this is not an ARPA file: it has no \\data\\ line")
    try:
        header, *parts = _SECTION_HEADER.split(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line_number} is not UTF-8 text; save the ARPA file as UTF-8") from error
    if not parts or parts[-2] is not None:
        raise ValueError("the ARPA file is truncated: it has no \\end\\ line")
    expected_counts = {int(n): int(count) for n, count in re.findall(r"ngram\s+(\d+)\s*=\s*(\d+)", header)}
    if not 1 <= len(expected_counts) <= MAX_ORDER:
        raise ValueError(
            f"the ARPA header lists {len(expected_counts)} orders; 1 to {MAX_ORDER} are supported"
        )
    bodies = {int(n): body for n, body in zip(parts[::2], parts[1::2], strict=True) if n}
    sections = []
    for order in range(1, len(expected_counts) + 1):
        sections.append([line for line in bodies.get(order, "").encode().splitlines() if line.strip()])
        if len(sections[-1]) != expected_counts.get(order):
            raise ValueError(
                f"the ARPA file is truncated or corrupt: its header declares {expected_counts.get(order, 0)} "
                f"{order}-grams and it contains {len(sections[-1])}"
            )
    return sections


def _normalize_tokens(raw_tokens: list[str]) -> list[str]:
    folded_tokens = [
        token.lower() if token.lower() in (*SPECIAL_TOKENS, *SPACE_TOKENS) else token for token in raw_tokens
    ]
    space_token = next((token for token in SPACE_TOKENS if token in folded_tokens), None)
    tokens = [
        " " if token == space_token else token if len(token) == 1 else unicodedata.normalize("NFC", token)
        for token in folded_tokens
    ]
    if words := [token for token in tokens if len(token) > 1 and token not in SPECIAL_TOKENS]:
        raise ValueError(
            f"this is a word-level model (it contains {words[0]!r}); a character model is required, "
            "so pass the text or word list instead"
        )
    return tokens


def _parse_section(lines: list[bytes], order: int, token_ids: dict[bytes, int]) -> ArpaSection:
    tokens: list[int] = []
    values = []
    for line in lines:
        fields = line.split()
        try:
            log_prob, *backoff = map(float, fields[:1] + fields[order + 1 :])
            if len(fields) <= order or len(backoff) > 1:
                raise ValueError
            tokens += [token_ids[field] for field in fields[1 : order + 1]]
        except KeyError:
            raise ValueError(f"the {order}-gram {line.decode()!r} has a token with no 1-gram") from None
        except ValueError:
            raise ValueError(f"cannot parse the {order}-gram {line.decode()!r}") from None
        values.append((log_prob, backoff[0] if backoff else 0.0))
    table = np.array(values, np.float64).reshape(-1, 2)
    if not (table < -ARPA_LOG_ZERO).all():
        raise ValueError(f"a {order}-gram has a value that is not a log10 probability")
    table = np.maximum(table, ARPA_LOG_ZERO - 1).astype(np.float32)
    return ArpaSection(np.array(tokens, np.int32).reshape(-1, order), table[:, 0], table[:, 1])

"""Statistics of the language shift between a split's two domains."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lm import NgramModel
from ngi_jax.data.dataset import Row
from ngi_jax.language.loading import DEFAULT_ORDER
from ngi_jax.splits.domains import SUBSETS, TARGET_SUBSETS
from ngi_jax.splits.methods import extract_word_types

_LM_TEXT_SUBSETS = {"source": "train", "target": TARGET_SUBSETS["train"]}
_TEST_SUBSETS = ("test", TARGET_SUBSETS["test"])


def count_lm_texts(rows: Sequence[Row], domain: str) -> Counter[str]:
    """Counts the training texts of `domain` ("source" or "target"), from which its n-gram is estimated."""
    return Counter(row.text for row in rows if row.split == _LM_TEXT_SUBSETS[domain] and row.text)


def compute_statistics(rows: Sequence[Row]) -> dict[str, Any]:
    """Measures the subsets and the shift between the domains.

    Args:
        rows: the result of `split_rows`.

    Returns:
        `rows` and `word_types`, as counts by subset, and `perplexity` and `word_overlap`, by domain and then
        by test subset. `word_overlap` is the fraction of test words that occur in the domain's training
        text. A value is None if the training text or the test subset is empty.
    """
    texts = {subset: [row.text for row in rows if row.split == subset] for subset in SUBSETS}
    word_counts = {
        subset: Counter(word for text in texts[subset] for word in extract_word_types(text))
        for subset in SUBSETS
    }
    perplexity: dict[str, dict[str, float | None]] = {
        domain: dict.fromkeys(_TEST_SUBSETS) for domain in _LM_TEXT_SUBSETS
    }
    overlap: dict[str, dict[str, float | None]] = {
        domain: dict.fromkeys(_TEST_SUBSETS) for domain in _LM_TEXT_SUBSETS
    }
    for domain, subset in _LM_TEXT_SUBSETS.items():
        if not (lm_texts := count_lm_texts(rows, domain)):
            continue
        ngram = NgramModel.estimate(lm_texts, DEFAULT_ORDER)
        for test_subset in filter(word_counts.get, _TEST_SUBSETS):
            perplexity[domain][test_subset] = ngram.perplexity(texts[test_subset])
            in_lexicon_count = sum(
                count for word, count in word_counts[test_subset].items() if word in word_counts[subset]
            )
            overlap[domain][test_subset] = in_lexicon_count / word_counts[test_subset].total()
    return {
        "rows": {subset: len(texts[subset]) for subset in SUBSETS},
        "word_types": {subset: len(word_counts[subset]) for subset in SUBSETS},
        "perplexity": perplexity,
        "word_overlap": overlap,
    }


def format_statistics(statistics: dict[str, Any]) -> str:
    """Formats the result of `compute_statistics` as two plain-text tables."""
    lines = [f"{'':14}{'rows':>9}{'word types':>13}"]
    lines += [
        f"{subset:14}{statistics['rows'][subset]:9,}{statistics['word_types'][subset]:13,}"
        for subset in SUBSETS
    ]
    lines += ["", f"{'':28}{_TEST_SUBSETS[0]:>8}{_TEST_SUBSETS[1]:>13}"]
    for key, title, format_spec in (
        ("perplexity", f"perplexity, {{}} {DEFAULT_ORDER}-gram", ".2f"),
        ("word_overlap", "words in the {} text", ".1%"),
    ):
        for domain, values in statistics[key].items():
            source, target = (
                "-" if value is None else format(value, format_spec) for value in values.values()
            )
            lines.append(f"{title.format(domain):28}{source:>8}{target:>13}")
    return "\n".join(lines)

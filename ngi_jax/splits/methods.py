"""The two methods that select a target domain. Each is fitted on training texts and classifies any text."""

import hashlib
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Int

IsTarget = Callable[[Sequence[str]], list[bool]]

_MIN_TARGET_FRACTION, _MAX_TARGET_FRACTION = 1 / 4, 1 / 3  # of the training rows
_TARGET_FRACTION = (_MIN_TARGET_FRACTION + _MAX_TARGET_FRACTION) / 2
_CLUSTER_COUNT, _TARGET_CLUSTER_COUNT = 40, 10
_PERMUTATION_COUNT = 2000
_EDGE_PUNCTUATION = re.compile(r"^[\W_]+|[\W_]+$")
_TOO_SIMILAR_MESSAGE = "the training texts are too few or too similar to split into source and target"


def extract_word_types(text: str) -> list[str]:
    """Returns the case-folded words without surrounding punctuation, so `Paris,` does not leak `paris`."""
    return [_EDGE_PUNCTUATION.sub("", word) or word for word in text.casefold().split()]


def fit_lexicon_split(training_texts: Sequence[str], seed: int) -> IsTarget:
    """Holds out word types in random order until enough training rows contain one.

    A word is skipped if its rows would exceed the maximum target fraction. The order comes from a hash, so it
    also covers words outside `training_texts`.

    Args:
        training_texts: the text of each training row.
        seed: selects the order.

    Returns:
        A function that returns, for each text, whether it contains a held-out word.

    Raises:
        ValueError: every word occurs in every training text.
    """

    def compute_rank(word: str) -> bytes:
        return hashlib.sha256(f"{seed} {word}".encode()).digest()

    rows_by_word = defaultdict(set)
    for index, text in enumerate(training_texts):
        for word in extract_word_types(text):
            rows_by_word[word].add(index)
    min_row_count = min(map(len, rows_by_word.values()), default=len(training_texts))
    if min_row_count == len(training_texts):
        raise ValueError(_TOO_SIMILAR_MESSAGE)

    target_indices: set[int] = set()
    skipped_words, max_rank = set(), b""
    for word in sorted(rows_by_word, key=compute_rank):
        if len(target_indices) >= _TARGET_FRACTION * len(training_texts):
            break
        max_rank = compute_rank(word)
        if len(target_indices) + len(rows_by_word[word] - target_indices) > max(
            _MAX_TARGET_FRACTION * len(training_texts), min_row_count
        ):
            skipped_words.add(word)
        else:
            target_indices |= rows_by_word[word]
    return lambda texts: [
        any(compute_rank(word) <= max_rank and word not in skipped_words for word in extract_word_types(text))
        for text in texts
    ]


def fit_kmeans_split(training_texts: Sequence[str], seed: int) -> IsTarget:
    """Clusters the distinct texts by the TF-IDF of their character 2- and 3-grams, and holds out clusters.

    Args:
        training_texts: the text of each training row.
        seed: seeds the clustering and the selection of clusters.

    Returns:
        A function that returns, for each text, whether it is nearest to a held-out cluster.

    Raises:
        ValueError: the texts form fewer than two clusters.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.feature_extraction.text import TfidfVectorizer
    from threadpoolctl import threadpool_limits

    def normalize_texts(texts: Sequence[str]) -> list[str]:
        return [" ".join(extract_word_types(text)) for text in texts]

    counts = Counter(normalize_texts(training_texts))
    if len(distinct_texts := sorted(counts)) < 2:
        raise ValueError(_TOO_SIMILAR_MESSAGE)
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3), lowercase=False)
    kmeans = KMeans(min(_CLUSTER_COUNT, len(distinct_texts)), n_init=1, random_state=seed)
    # Multithreaded sums have a nondeterministic order, which can move a word to another cluster.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        labels = kmeans.fit_predict(vectorizer.fit_transform(distinct_texts))
    sizes = np.bincount(labels, [counts[text] for text in distinct_texts], kmeans.n_clusters).astype(int)
    is_target_cluster = _select_target_clusters(sizes, np.random.default_rng(seed))
    return lambda texts: is_target_cluster[
        kmeans.predict(vectorizer.transform(normalize_texts(texts)))
    ].tolist()


def _select_target_clusters(
    sizes: Int[np.ndarray, " cluster"], rng: np.random.Generator
) -> Bool[np.ndarray, " cluster"]:
    """Returns a mask of random clusters that contain the target fraction of the rows.

    It prefers a quarter of the clusters. Cluster sizes are very uneven, so it falls back to the nearest
    cluster count that gives a valid fraction, and then to the nearest fraction.
    """
    if np.count_nonzero(sizes) < 2:
        raise ValueError(_TOO_SIMILAR_MESSAGE)
    permutations = rng.permuted(np.tile(np.arange(len(sizes)), (_PERMUTATION_COUNT, 1)), axis=1)
    fractions = sizes[permutations].cumsum(axis=1) / sizes.sum()
    fraction_error = np.where(
        (fractions > 0) & (fractions < 1),
        np.abs(fractions - fractions.clip(_MIN_TARGET_FRACTION, _MAX_TARGET_FRACTION)),
        np.inf,
    )
    count_error = np.abs(np.arange(1, len(sizes) + 1) - len(sizes) * _TARGET_CLUSTER_COUNT / _CLUSTER_COUNT)
    best_index = np.lexsort((np.tile(count_error, _PERMUTATION_COUNT), fraction_error.ravel()))[0]
    permutation_index, last_position = divmod(best_index, len(sizes))
    return np.isin(np.arange(len(sizes)), permutations[permutation_index, : last_position + 1])


METHODS: dict[str, Callable[[Sequence[str], int], IsTarget]] = {
    "lexicon": fit_lexicon_split,
    "kmeans": fit_kmeans_split,
}

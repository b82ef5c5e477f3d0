"""The pool of n-gram models that training injects.

An n-gram estimated on the training labels contains every target, so the network learns to rely on it too
much, and a network trained with a single n-gram does not generalize to others. Each sample therefore draws
from a pool in which most n-grams exclude the text of its writer.

Dense tables grow with their text, so the n-grams of a large dataset are estimated on a random subset.
"""

import os
import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from jaxtyping import Int

from lm import NgramModel, NgramTable
from ngi_jax.data.samples import REAL_CORPUS, Sample, select_by_length
from ngi_jax.language.loading import compile_inference_table

# The sampling probability of each kind of n-gram. A domain is a random subset of the lexicon, about as large
# as a user's word list.
KIND_PROBABILITIES = {
    "other_writers": 0.25,
    "matching_domain": 0.42,  # the domain of the sample, from other writers only
    "in_lexicon": 0.15,  # the same domain, including the word of the sample
    "wrong_domain": 0.08,
    "uniform": 0.10,
}
_FOLD_COUNT = 4
_MAX_DOMAINS = 6
_WORDS_PER_DOMAIN = 1000
_MAX_REAL_CHARACTERS = 200_000  # about 4,000 lines
_MAX_RENDERED_CHARACTERS = 2_000_000  # enough to include nearly all words of the vocabularies
_UNIFORM_INDEX, _DEFAULT_LM_INDEX = 0, 1  # the first tables of a pool

_AddLm = Callable[[Iterable[str]], int]  # adds an n-gram of these texts and returns its table index


@dataclass(frozen=True)
class LmPool:
    """Concatenated n-gram tables, and the candidates that each sample draws from."""

    table: NgramTable
    start_states: Int[np.ndarray, "sample kind"]  # the start state of each sample's n-gram of each kind
    probabilities: tuple[float, ...]  # of each kind


def build_single_lm_pool(samples: Sequence[Sample], table: NgramTable) -> LmPool:
    """Returns a pool that gives `table` to every sample, as in the published method."""
    return LmPool(table, np.zeros((len(samples), 1), np.int32), (1.0,))


def build_lm_pool(samples: Sequence[Sample], order: int, alphabet: str, default_lm: NgramModel) -> LmPool:
    """Estimates the pool's n-grams, and assigns one of each kind to each sample.

    Args:
        samples: the training samples.
        order: the order of the estimated n-grams.
        alphabet: the model's characters.
        default_lm: the model's default LM, before pruning. Only rendered samples draw it.

    Returns:
        A pool whose `start_states` is [sample, kind], with kinds in the order of `KIND_PROBABILITIES`.
    """
    lm_texts: list[Counter[str]] = []

    def add_lm(entries: Iterable[str]) -> int:
        if not (counts := Counter(entries)):
            return _UNIFORM_INDEX
        lm_texts.append(counts)
        return _DEFAULT_LM_INDEX + len(lm_texts)

    real_indices, rendered_indices = (
        [index for index, sample in enumerate(samples) if (sample.corpus == REAL_CORPUS) == is_real]
        for is_real in (True, False)
    )
    table_indices = np.zeros((len(samples), len(KIND_PROBABILITIES)), np.int32)
    for indices, assign_lms in ((rendered_indices, _assign_rendered_lms), (real_indices, _assign_real_lms)):
        if indices:
            table_indices[indices] = list(assign_lms([samples[index] for index in indices], add_lm))
    if real_indices and rendered_indices:  # a wrong domain may also be in another language or letter case
        wrong_kind = list(KIND_PROBABILITIES).index("wrong_domain")
        table_indices[real_indices[::2], wrong_kind] = np.resize(
            table_indices[rendered_indices, wrong_kind], len(real_indices[::2])
        )

    with ThreadPoolExecutor(os.cpu_count()) as executor:
        tables = executor.map(
            lambda counts: compile_inference_table(NgramModel.estimate(counts, order), alphabet), lm_texts
        )
        uniform = NgramTable.uniform(alphabet)
        table, start_states = NgramTable.concatenate(
            [uniform, compile_inference_table(default_lm, alphabet) if rendered_indices else uniform, *tables]
        )
    return LmPool(table, start_states[table_indices], tuple(KIND_PROBABILITIES.values()))


def _assign_real_lms(samples: Sequence[Sample], add_lm: _AddLm) -> Iterator[tuple[int, ...]]:
    """Yields each sample's table index for each kind."""
    subset = _select_subset([sample for sample in samples if not sample.is_stitched], _MAX_REAL_CHARACTERS)
    texts = [(sample.text, _hash_to_bucket(sample.writer, _FOLD_COUNT)) for sample in subset]
    lexicon = {word for text, _ in texts for word in text.split()}
    domain_count = int(np.clip(len(lexicon) // _WORDS_PER_DOMAIN, 1, _MAX_DOMAINS))
    words = [
        (word, fold, _hash_to_bucket(word, domain_count)) for text, fold in texts for word in text.split()
    ]

    other_writer_lms = [
        add_lm(text for text, text_fold in texts if text_fold != fold) for fold in range(_FOLD_COUNT)
    ]
    in_lexicon_lms = [
        add_lm(word for word, _, word_domain in words if word_domain == domain)
        for domain in range(domain_count)
    ]
    domain_lms = [
        [
            add_lm(
                word for word, text_fold, word_domain in words if text_fold != fold and word_domain == domain
            )
            for domain in range(domain_count)
        ]
        for fold in range(_FOLD_COUNT)
    ]

    # A word outside the subset is in no lexicon. To compensate, the other samples draw their in-lexicon
    # n-gram more often, so that its overall frequency matches `KIND_PROBABILITIES`.
    coverage = fmean(not sample.text or _get_longest_word(sample) in lexicon for sample in samples)
    shortfall = KIND_PROBABILITIES["in_lexicon"] * (1 - coverage)
    extra_probability = shortfall / (KIND_PROBABILITIES["matching_domain"] * coverage) if coverage else 0.0
    rng = random.Random(0)
    for sample in samples:
        fold, word = _hash_to_bucket(sample.writer, _FOLD_COUNT), _get_longest_word(sample)
        domain = _hash_to_bucket(word, domain_count)
        use_in_lexicon_lm = word in lexicon and rng.random() < extra_probability
        yield (
            other_writer_lms[fold],
            in_lexicon_lms[domain] if use_in_lexicon_lm else domain_lms[fold][domain],
            in_lexicon_lms[domain],
            domain_lms[fold][(domain + 1) % domain_count],
            _UNIFORM_INDEX,
        )


def _assign_rendered_lms(samples: Sequence[Sample], add_lm: _AddLm) -> Iterator[tuple[int, ...]]:
    """Yields each sample's table index for each kind.

    Each vocabulary is a domain. Other vocabularies of its corpus have its language but few of its words.
    """
    words: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for sample in samples:
        words[sample.corpus].setdefault(sample.writer, [])
    for sample in _select_subset(samples, _MAX_RENDERED_CHARACTERS):
        words[sample.corpus][sample.writer] += sample.text.split()
    lms_by_corpus = {
        corpus: {partition: add_lm(partition_words) for partition, partition_words in partitions.items()}
        for corpus, partitions in words.items()
    }
    corpus_lms, rng = (
        {corpus: list(partitions.values()) for corpus, partitions in lms_by_corpus.items()},
        random.Random(0),
    )
    for sample in samples:
        in_lexicon_lm, wrong_lm = (
            lms_by_corpus[sample.corpus][sample.writer],
            rng.choice(rng.choice(list(corpus_lms.values()))),
        )
        yield (
            _DEFAULT_LM_INDEX,
            rng.choice([in_lexicon_lm, rng.choice(corpus_lms[sample.corpus])]),
            in_lexicon_lm,
            wrong_lm,
            _UNIFORM_INDEX,
        )


def _select_subset(samples: Sequence[Sample], max_characters: int) -> list[Sample]:
    return [samples[index] for index in select_by_length([len(s.text) for s in samples], max_characters)]


def _get_longest_word(sample: Sample) -> str:
    return max(sample.text.split(), key=len, default="")


def _hash_to_bucket(name: str, bucket_count: int) -> int:
    return zlib.crc32(name.encode()) % bucket_count

"""The metrics of `ngi-jax evaluate`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from lm import arpa
from lm.tokens import normalize_text
from ngi_jax.confidence import calibration_errors
from ngi_jax.language.selection import LmChoice, list_lm_paths
from ngi_jax.language.word_lists import parse_word_list
from ngi_jax.metrics import error_rates
from ngi_jax.prediction import Reading

_UNREADABLE = Reading("", 0.0)


class EvaluationRun(NamedTuple):
    """The predictions for a dataset under one language model selection."""

    predictions: list[Reading]
    lms: frozenset[LmChoice]

    @classmethod
    def from_results(cls, results: Iterable[Reading | None], lms: Iterable[LmChoice]) -> Self:
        """Scores an unreadable image (None) as empty, because omitting it would understate the error rate."""
        return cls(
            [result or _UNREADABLE for result in results],
            frozenset("none" if isinstance(lm, str) and lm.lower() == "none" else lm for lm in lms),
        )

    @property
    def texts(self) -> list[str]:
        return [prediction.text for prediction in self.predictions]

    @property
    def name(self) -> str:
        if len(self.lms) > 1:
            return "Per-row n-gram"
        (lm,) = self.lms
        file_names = " + ".join(Path(path).name for path in list_lm_paths(lm))
        return file_names or ("Default n-gram" if lm is None else "No n-gram")

    @property
    def baseline_lms(self) -> list[str | None]:
        """The language models to compare this run with: first none, then the default."""
        return [] if self.lms == {"none"} else ["none"] if self.lms == {None} else ["none", None]


def compute_metrics(
    run: EvaluationRun, references: Sequence[str], in_lexicon: Sequence[bool | None]
) -> dict[str, Any]:
    """Computes error rates and calibration errors.

    Args:
        run: the predictions.
        references: the reference text of each image.
        in_lexicon: the result of `check_lexicon_membership`.

    Returns:
        A dict with `cer`, `wer`, `images`, `unreadable` and `calibration`. `listed` and `unlisted` hold the
        error rates of the in-lexicon and out-of-vocabulary subsets, if these have any reference text.
    """
    metrics: dict[str, Any] = _compute_rates(run.texts, references)
    metrics["unreadable"] = sum(prediction is _UNREADABLE for prediction in run.predictions)
    metrics["calibration"] = calibration_errors(run.predictions, references)
    for key, expected_membership in (("listed", True), ("unlisted", False)):
        subset = [
            (text, reference)
            for text, reference, membership in zip(run.texts, references, in_lexicon, strict=True)
            if membership is expected_membership
        ]
        if any(reference for _, reference in subset):
            metrics[key] = _compute_rates(*zip(*subset, strict=True))
    return metrics


def check_lexicon_membership(references: Sequence[str], lms: Sequence[LmChoice]) -> list[bool | None]:
    """Checks, ignoring case, whether each reference is covered by its word list.

    Args:
        references: the reference text of each image.
        lms: the language model of each image. The entries of several word lists are combined.

    Returns:
        For each image, whether its reference, or every word of it, is an entry of the list. None if its
        language model is not a word list.
    """

    @cache
    def load_lexicon(lm: LmChoice) -> frozenset[str] | None:
        contents = [Path(path).read_bytes() for path in list_lm_paths(lm)]
        if not contents or any(map(arpa.is_model_file, contents)):
            return None
        return frozenset(
            normalize_text(entry).casefold() for content in contents for entry in parse_word_list(content)
        )

    return [
        None
        if (lexicon := load_lexicon(lm)) is None
        else reference in lexicon or lexicon.issuperset(reference.split() or [""])
        for reference, lm in zip(map(str.casefold, references), lms, strict=True)
    ]


def count_out_of_alphabet(references: Iterable[str], alphabet: str) -> dict[str, int]:
    """Counts the characters of `references` that are not in `alphabet`, most frequent first."""
    counts = Counter("".join(references)).most_common()
    return {character: count for character, count in counts if character not in alphabet}


def _compute_rates(texts: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    return error_rates(texts, references) | {"images": len(references)}

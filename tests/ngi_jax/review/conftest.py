"""Review pages of synthetic scans, from a fake recognizer and a fake detector."""

import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from lxml import html

from ngi_jax.cli import main
from ngi_jax.prediction import Reading
from tests.ngi_jax.pages.conftest import factory, predict_from_bars  # noqa: F401

_ERROR_RATES = {"un": 0.1, "deux mots": 0.5}


def predict(index, image, lm, n_best):
    """Predicts as `predict_from_bars`. The last word of a text with several is doubtful."""
    text = predict_from_bars(index, image, lm, n_best).text
    words = [0.9 if not index or index < len(text.split()) - 1 else 0.2 for index in range(len(text.split()))]
    return Reading.from_confidences(text, 0.2, _ERROR_RATES.get(text, 0.3), words, [0.5] * len(text))


def detect_lines(image):
    scale = image.width / 300
    return [
        SimpleNamespace(
            polygon=[(scale * x, scale * (y + dy)) for x, dy in ((20, -30), (280, -30), (280, 10), (20, 10))],
            baseline=[(scale * 20, scale * y), (scale * 280, scale * y)],
            region=0,
        )
        for y in (50, 100, 150)
    ]


@pytest.fixture
def run_cli(shell, install_fake_recognizer):
    install_fake_recognizer(predict, 'un deux mots<b>&"ac', detect_lines)
    return partial(shell, main)


@pytest.fixture
def save_corrections(run_cli):
    """Returns a function that reads `arguments` and writes the file that the review page would save.

    `edits` maps a line's index in the review to its checked text, or to (text, is_checked).
    """

    def save(arguments, edits, name="Downloads/corrections.json", time=1):
        status, output, errors = run_cli("read", *arguments.split(), "--format", "html")
        assert status == 0, errors
        pages = list(
            map(json.loads, html.fromstring(output).xpath("//script[@type='application/json']/text()"))
        )
        for index, line in enumerate(line for page in pages for line in page["lines"]):
            text, is_checked = (
                edit if isinstance(edit := edits.get(index), tuple) else (edit, bool(index in edits))
            )
            line["edit"] = {"text": text, "checked": is_checked, "time": time} if index in edits else None
            line["image"] *= is_checked
        (path := Path(name)).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"format": "ngi-jax corrections", "version": 1, "pages": pages}))
        return path

    return save

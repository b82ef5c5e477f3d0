"""Python API calls on the inputs of `benchmarks.sizes`. Imports and model loading are not timed."""

from pathlib import Path

from benchmarks.throughput.worker import Job


def create_recognizer_job(path: str) -> Job:
    from ngi_jax import Recognizer

    recognizer, files = Recognizer.load(), sorted(Path(path).glob("*.png"))
    return lambda: len(recognizer.read(files))


def create_table_recognizer_job(path: str) -> Job:
    from gap_jax import TableRecognizer

    recognizer, files = TableRecognizer.load(), sorted(Path(path).glob("*.png"))
    return lambda: len([reading.html for reading in recognizer.read(files)])


def create_ngram_job(path: str) -> Job:
    from lm import NgramModel

    texts = Path(path).read_text("utf-8").split()
    alphabet = "".join(sorted(set("".join(texts))))
    return lambda: len(NgramModel.estimate(texts).compile(alphabet).log_probs)


def create_teds_job(path: str) -> Job:
    from gap_jax import metrics

    predicted, true = (Path(path, f"{name}.html").read_text() for name in ("predicted", "true"))
    return lambda: metrics.teds(predicted, true)


def create_conversion_job(path: str) -> Job:
    from gap_jax import from_html, from_otsl, to_html, to_otsl

    html = Path(path, "true.html").read_text()
    return lambda: len(to_html(from_otsl(to_otsl(from_html(html)))))

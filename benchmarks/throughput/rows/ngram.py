"""Building an n-gram table on the device from a large word list, compared with KenLM."""

import random
from collections.abc import Iterator

import numpy as np

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext
from benchmarks.throughput.comparison import measure_candidates
from benchmarks.throughput.report import Result
from ngi_jax.language.loading import DEFAULT_ORDER

_LINE_COUNT = 1_000_000
_PROBE_COUNT = 200


def compare_with_kenlm(context: BenchmarkContext) -> Iterator[Result]:
    words = [word for path in context.word_lists for word in path.read_text("utf-8").split()]
    entries = random.Random(0).choices(words, k=context.scale_to_limit(_LINE_COUNT, per_image=100))
    (path := context.work_directory / "list.txt").write_text("\n".join(entries) + "\n", "utf-8")
    alphabet = context.bundle.alphabet
    probe_texts = [entry for entry in entries[:_PROBE_COUNT] if set(entry) <= set(alphabet)]

    ours, with_variants, baseline = measure_candidates(
        *(
            context.create_candidate(
                "ours.ngram:create_table_build_job",
                model=context.model,
                path=path,
                probe_texts=probe_texts,
                add_variants=add_variants,
            )
            for add_variants in (False, True)
        ),
        context.create_baseline(
            "baselines.kenlm_table:create_table_build_job",
            path=path,
            alphabet=alphabet,
            order=DEFAULT_ORDER,
            probe_texts=probe_texts,
        ),
        round_count=1,
        warm_up=False,
    )
    ratio = baseline.seconds / ours.seconds
    difference = np.abs(np.subtract(ours.output, baseline.output)).max()
    yield Result(
        f"A list of {len(entries):,} lines to a device table",
        "`lmplz`, then KenLM's Python module",
        report.summarize_duration(ours),
        report.summarize_duration(baseline),
        f"{report.format_number(ratio)}x",
        "≥ 5x, under 2 GB",
        ratio >= 5 and ours.peak_bytes < 2e9,
        f"log-probabilities of {len(probe_texts)} entries differ by at most {difference:.1e}; "
        f"with the spelling variants of `--lm` it takes {report.summarize_duration(with_variants).value}",
    )

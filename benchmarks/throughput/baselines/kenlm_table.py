"""Builds a dense n-gram table one state at a time, with KenLM's Python module."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import kenlm
import numpy as np

from benchmarks.throughput.table_scores import score_texts
from benchmarks.throughput.worker import Job

_SPACE = "<space>"
_CAPACITY = 1 << 21  # states; rows that are never filled use no physical memory
_LMPLZ_MEMORY = "512M"


class KenlmTable:
    """Queries KenLM once for each state, on first use.

    Column 0 is the end token, and row 0 is the start state.
    """

    def __init__(self, arpa: str, alphabet: str) -> None:
        self._model = kenlm.Model(arpa)
        tokens = ["</s>", *(_SPACE if character == " " else character for character in alphabet)]
        words = np.array([word if word in self._model else "<unk>" for word in tokens])
        # Out-of-vocabulary characters use one `<unk>` lookup, and divide its probability equally.
        unique_words, self._columns, counts = np.unique(words, return_inverse=True, return_counts=True)
        self._words, self._log_counts = unique_words.tolist(), np.log(counts)
        self.log_probs = np.zeros((_CAPACITY, len(words)), np.float32)
        self.next_state = np.zeros((_CAPACITY, len(words)), np.int32)
        self._is_filled, self._lock = np.zeros(_CAPACITY, bool), threading.Lock()
        self._model.BeginSentenceWrite(start := kenlm.State())
        self._states, self._state_indices = [start], {start: 0}

    def fill_states(self, states: np.ndarray) -> None:
        if not self._is_filled[states].all():
            with self._lock:
                self._query_states(np.unique(states[~self._is_filled[states]]).tolist())

    def fill_all_states(self) -> None:
        filled_count = 0
        while rows := range(filled_count, min(len(self._states), filled_count + 1024)):
            self._query_states(rows)
            filled_count = rows.stop

    def _query_states(self, rows: Sequence[int]) -> None:
        score_word = self._model.BaseScore
        states = self._states
        state_indices = self._state_indices
        next_state = kenlm.State()
        scores, next_indices = [], []
        for row in rows:
            state = states[row]
            for word in self._words:
                scores.append(score_word(state, word, next_state))
                if (index := state_indices.get(next_state)) is None:
                    index = state_indices[next_state] = len(states)
                    states.append(next_state)
                    next_state = kenlm.State()
                next_indices.append(index)
        shape = len(rows), len(self._words)
        log_probs = np.reshape(scores, shape) * np.log(10)
        log_probs -= np.log(np.exp(log_probs).sum(axis=1, keepdims=True)) + self._log_counts
        self.log_probs[rows] = log_probs[:, self._columns]
        self.next_state[rows] = np.reshape(next_indices, shape)[:, self._columns]
        self._is_filled[rows] = True


def create_table_build_job(path: str, alphabet: str, order: int, probe_texts: Sequence[str]) -> Job:
    def run() -> list[float]:
        # Each line is one word, so separating the characters by spaces tokenizes it for `lmplz`.
        tokenized = " ".join(Path(path).read_text("utf-8")).encode()
        with tempfile.TemporaryDirectory() as directory:
            arpa = f"{directory}/list.arpa"
            options = [
                "-o",
                str(order),
                "-S",
                _LMPLZ_MEMORY,
                "-T",
                directory,
                "--discount_fallback",
                "--arpa",
                arpa,
            ]
            subprocess.run([Path(sys.executable).with_name("lmplz"), *options], input=tokenized, check=True)
            table = KenlmTable(arpa, alphabet)
        table.fill_all_states()
        return list(score_texts(table.log_probs, table.next_state, alphabet, probe_texts))

    return run

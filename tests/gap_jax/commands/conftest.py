import json
from dataclasses import replace

import numpy as np
import pytest

from gap_jax import from_html
from gap_jax.cli import main
from gap_jax.inference import page_analyzer, recognizer, table_reader
from gap_jax.structure import TableStructure
from samples.render_table import draw_table

# Every word is unique, so the fake engine can look up a box's cell by its text.
TABLE = from_html(
    "<table><thead><tr><td rowspan=2>name<td colspan=2>two words<tr><td>a|b<td>&lt;script&gt;</thead>"
    '<tr><td>=SUM(A1)<td>-3.5<td>007<tr><td>*é*,"x"<td><td>-x&amp;amp;</table>'
)


class FakeEngine:
    """Predicts `TABLE` for every image that has boxes, and rejects one that contains the word `huge`."""

    def __init__(self, model):
        self.cell_index_by_word = {
            word: index for index, cell in enumerate(TABLE.cells) for word in cell.text.split()
        }

    def predict_structures(self, tables):
        for _, boxes in list(tables):
            cells = tuple(cell._replace(text="") for cell in TABLE.cells if len(boxes))
            table = replace(TABLE, cells=cells, header_rows=TABLE.header_rows * bool(cells))
            cell_indices = np.array([self.cell_index_by_word.get(text, -1) for text in boxes.texts], np.int32)
            structure = TableStructure(
                table, cell_indices, np.full(len(boxes), 0.75), np.full(len(cells), 0.96875)
            )
            yield ValueError("over the limit") if "huge" in boxes.texts else structure


@pytest.fixture
def table():
    return TABLE


@pytest.fixture
def gap_jax(shell, monkeypatch):
    monkeypatch.setattr(recognizer, "Engine", FakeEngine)
    monkeypatch.setattr(table_reader, "group_phrases", lambda words, _: (words, np.arange(len(words))))
    monkeypatch.setattr(table_reader, "calibrate_structure_confidence", lambda scores: scores)
    monkeypatch.setattr(page_analyzer.PageAnalyzer, "_detect_tables", lambda *_: np.zeros((0, 4)))
    monkeypatch.setattr(recognizer.ModelBundle, "load", lambda path: None)
    return lambda *arguments: shell(main, *arguments)


@pytest.fixture
def save(tmp_path):
    """Returns a function that saves a rendered table and its words file, and returns the words."""

    def save(name, caption="", table=TABLE):
        image, words = draw_table(table, caption)
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        image.save(path)
        path.with_name(f"{path.stem}_words.json").write_text(json.dumps(words[::-1]))
        return words[::-1]

    return save

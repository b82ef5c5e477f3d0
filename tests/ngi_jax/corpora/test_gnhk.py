import json

import pytest
from PIL import Image

from ngi_jax.corpora import gnhk
from ngi_jax.corpora.download import CorpusDownload

POLYGON = {"x0": 5, "y0": 4, "x1": 30, "y1": 2, "x2": 31, "y2": 14, "x3": 6, "y3": 16}


def test_only_transcribed_handwritten_words_are_read(tmp_path):
    words = [("75%", "H"), ("%math%", "H"), ("Date", "P"), ("cat", "H")]
    labels = [{"text": text, "type": kind, "polygon": POLYGON, "line_idx": 0} for text, kind in words]
    for name in ("train_data/train/eng_EU_001", "train_data/train/eng_EU_002", "test/eng_EU_003"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".json").write_text(json.dumps(labels))
        Image.new("L", (40, 20)).save(path.with_suffix(".jpg"))
    entries = list(gnhk.read_entries(CorpusDownload(tmp_path), "words"))
    assert [(entry.split, entry.text) for entry in entries] == [
        (split, text) for split in ("valid", "train", "test") for text in ("75%", "cat")
    ]
    assert all(entry.box == (5, 2, 31, 16) and entry.image.stem == entry.writer for entry in entries)

    path.with_suffix(".json").write_text("[{}]")
    with pytest.raises(ValueError, match=r"eng_EU_003\.json: not a list of GNHK words"):
        list(gnhk.read_entries(CorpusDownload(tmp_path), "words"))
    with pytest.raises(ValueError, match="unit must be words"):
        list(gnhk.read_entries(CorpusDownload(tmp_path), "lines"))

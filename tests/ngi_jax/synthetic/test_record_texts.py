import random
import re

from ngi_jax.synthetic.record_texts import generate_record
from ngi_jax.synthetic.texts import LETTERS, build_vocabularies


def test_records_hold_names_dates_amounts_and_separators():
    rng = random.Random(0)
    records = [generate_record(rng, ["Oslo", "Lyon"]) for _ in range(3000)]
    assert set("@–—€£$/,-") <= set("".join(records))
    assert any(re.search(r"\b\d\d? Mai \d{4}\b", record) for record in records)
    assert all(record == " ".join(record.split()) for record in records)


def test_the_vocabularies_cover_the_letters_of_european_languages(tmp_path):
    (path := tmp_path / "names.txt").write_text("Łódź\nrye\n", "utf-8")
    vocabularies = build_vocabularies((str(path),), 0)
    characters = {character for vocabulary in vocabularies for word in vocabulary.words for character in word}
    assert set("ŁźřőășģįğđħŵðøãİÆ") <= set(LETTERS) <= characters
    records = [vocabulary for vocabulary in vocabularies if vocabulary.source == "records"]
    assert any("Łódź" in word for word in records[0].words)

import numpy as np
import pytest

from lm import NgramModel, compact
from lm.compact import CompactTable, compile_compact_table
from lm.sharpening import sharpen
from lm.variants import add_spelling_variants

NAMES = ["Martin", "Marie", "Maria", "Dupont", "Durand", "Dvořák", "Jeanne Marie"]
LARGE_ALPHABET = "".join(filter(str.isprintable, map(chr, range(32, 400))))


def unpack_table(table):
    return table.unpack_rows(np.arange(len(table.entries)))


def get_prob(table, context, character):
    log_probs, next_state = unpack_table(table)
    state = 0
    for previous in context:
        state = next_state[state, LARGE_ALPHABET.index(previous) + 1]
    return np.exp(log_probs[state, LARGE_ALPHABET.index(character) + 1])


def test_a_small_alphabet_gives_the_dense_table():
    model = NgramModel.estimate(NAMES)
    expected = add_spelling_variants(model.compile(model.characters), model.characters)
    actual = unpack_table(compile_compact_table(model, model.characters))
    np.testing.assert_array_equal(actual.next_state, expected.next_state)
    np.testing.assert_allclose(actual.log_probs, expected.log_probs, atol=0.01)


def test_the_columns_do_not_grow_with_the_alphabet():
    texts = map("".join, np.random.default_rng(0).choice(list(LARGE_ALPHABET), (300, 6)))
    table = compile_compact_table(NgramModel.estimate([*texts, *NAMES * 20]), LARGE_ALPHABET)
    assert table.entries.shape[1] == compact.MAX_COLUMN_COUNT < len(LARGE_ALPHABET) / 2
    assert get_prob(table, "Dupo", "n") > 0.8


def test_an_unlisted_accent_continues_the_entry_and_a_listed_one_is_predicted():
    table = compile_compact_table(NgramModel.estimate(NAMES * 20), LARGE_ALPHABET)
    assert get_prob(table, "Dvo", "ř") > 0.8 and get_prob(table, "Dupő", "n") > 0.8
    assert get_prob(table, "Dup", "ő") > 20 * get_prob(table, "Dup", "§")
    np.testing.assert_allclose(np.exp(unpack_table(table).log_probs).sum(axis=1), 1, atol=0.1)
    assert not table.is_uppercase(LARGE_ALPHABET)
    uppercase_model = NgramModel.estimate([name.upper() for name in NAMES])
    assert compile_compact_table(uppercase_model, LARGE_ALPHABET).is_uppercase(LARGE_ALPHABET)


def test_concatenated_tables_keep_their_columns_and_have_one_shape():
    tables = [compile_compact_table(NgramModel.estimate(texts), LARGE_ALPHABET) for texts in (["12"], NAMES)]
    combined, empty = (CompactTable.concatenate(x, len(LARGE_ALPHABET) + 1) for x in (tables, []))
    assert [array.shape for array in combined] == [array.shape for array in empty]
    for index, table in enumerate(tables):
        entries = combined.entries[combined.start_states[index] :][: len(table.entries)]
        selected = CompactTable(entries, *(array[index:] for array in combined[1:]))
        np.testing.assert_equal(unpack_table(selected), unpack_table(table))


@pytest.mark.parametrize("order", [1, 2, 5])
def test_sharpening_favors_the_entries_and_stays_normalized(order):
    model = NgramModel.estimate(NAMES, order)
    sharpened = sharpen(model, 0.01)
    sharpened = NgramModel(sharpened.vocabulary, sharpened.levels)
    if order > 1:
        assert (sharpened.scores(NAMES) > model.scores(NAMES)).all()
        assert sharpened.score("Mortin") < model.score("Mortin") - 1
    next_tokens = np.arange(len(model.vocabulary))
    for context in "", "Mar", "anne", "Dun":
        prefix = [1, *map(model.vocabulary.index, context)]
        tokens = np.array([[*prefix, token] for token in next_tokens if token != 1])
        scores = sharpened.score_tokens(tokens.ravel(), tokens.ravel() == 1).reshape(tokens.shape)
        assert (10 ** scores[:, -1]).sum() == pytest.approx(1, abs=1e-4)

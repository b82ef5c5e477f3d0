import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lm import END, NgramModel, NgramTable
from lm import table as table_module
from lm.variants import add_spelling_variants, is_uppercase_lm

ALPHABET = " -ABEIJMNRTabeijmnrtéz"
NAMES = ["Martin", "Jeanne", "Berte", "Marie"] * 5

NGRAMS = st.lists(st.sampled_from(["<s>", "a", "b", "c", "</s>"]), min_size=2, max_size=8).filter(
    lambda ngram: "<s>" not in ngram[1:] and "</s>" not in ngram[:-1]
)
ARPA_VALUES = st.tuples(st.sampled_from([-0.1, -1.3, -2.5, -99]), st.sampled_from([0, -0.7, 0.4, -3, -99]))


def compute_backoff_score(entries, history, token):
    """Applies the ARPA back-off rule recursively."""
    if (*history, token) in entries:
        return entries[*history, token][0]
    return entries.get(history, (0, 0))[1] + compute_backoff_score(entries, history[1:], token)


def get_state_after(table, text, alphabet=ALPHABET, state=0):
    for character in text:
        state = table.next_state[state, alphabet.index(character) + 1]
    return state


def get_prob(table, history, character):
    return np.exp(table.log_probs[get_state_after(table, history), ALPHABET.index(character) + 1])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(NGRAMS.map(tuple), ARPA_VALUES, max_size=25), st.text("abc", max_size=9))
def test_table_and_scores_follow_the_back_off_rule_on_any_pruned_model(
    tmp_path_factory, higher_order_entries, text
):
    entries = {
        (token,): (-1.0 - n / 10, -0.2) for n, token in enumerate(["<s>", "</s>", "a", "b", "c"])
    } | higher_order_entries
    order = max(map(len, entries))
    entries = {ngram: (p, b if len(ngram) < order else 0) for ngram, (p, b) in entries.items()}
    sections = [
        [f"{p} {' '.join(ngram)} {b}\n" for ngram, (p, b) in entries.items() if len(ngram) == n]
        for n in range(1, order + 1)
    ]
    path = tmp_path_factory.mktemp("arpa") / "pruned.arpa"
    path.write_text(
        "\\data\\\n"
        + "".join(f"ngram {n}={len(lines)}\n" for n, lines in enumerate(sections, 1))
        + "".join(f"\\{n}-grams:\n{''.join(lines)}" for n, lines in enumerate(sections, 1))
        + "\\end\\\n"
    )
    model = NgramModel.from_arpa(path)
    table, total = model.compile("abc"), 0
    for length, token in enumerate([*text, "</s>"]):
        history = ("<s>", *text[:length])
        row = 10 ** np.array([compute_backoff_score(entries, history, t) for t in ["</s>", *"abc"]])
        actual = np.exp(table.log_probs[get_state_after(table, text[:length], "abc")])
        np.testing.assert_allclose(actual, row / row.sum(), rtol=2e-4, atol=1e-20)
        total += compute_backoff_score(entries, history, token)
    assert model.score(text) == pytest.approx(total, abs=1e-3)


def test_rows_of_real_models_are_finite_and_sum_to_one(shared_data):
    paths = [path for path in (shared_data / "arpa").glob("*.arpa*") if "word" not in path.name]
    assert len(paths) == 7
    for path in paths:
        table = NgramModel.from_arpa(path).compile(ALPHABET)
        for log_probs in table.log_probs.copy(), add_spelling_variants(table, ALPHABET).log_probs:
            assert np.isfinite(log_probs).all()
            np.testing.assert_allclose(np.exp(log_probs).sum(axis=1), 1, atol=1e-4)


def test_unknown_characters_share_unk_and_out_of_alphabet_ones_are_dropped():
    model = NgramModel.estimate(["ab", "aж"], order=3)
    probs = np.exp(model.compile("abyz").log_probs[0])
    assert probs[3] == probs[4] < probs[2] < probs[1]
    assert probs.sum() == pytest.approx(1)


def test_the_start_state_selects_the_model():
    tables = [NgramModel.estimate([name]).compile(ALPHABET) for name in ("Martin", "Marie")]
    combined, starts = NgramTable.concatenate([NgramTable.uniform(ALPHABET), *tables])
    for table, start in zip(tables, starts[1:], strict=True):
        expected = table.log_probs[get_state_after(table, "Mar")]
        np.testing.assert_array_equal(
            combined.log_probs[get_state_after(combined, "Mar", state=start)], expected
        )


def test_padding_gives_small_and_large_tables_the_same_shape():
    small, large = NgramTable.uniform(ALPHABET), NgramModel.estimate(NAMES).compile(ALPHABET)
    padded = [NgramTable.concatenate([table], pad=True)[0] for table in (small, large)]
    assert padded[0].log_probs.shape == padded[1].log_probs.shape
    np.testing.assert_array_equal(padded[1].next_state[: len(large.next_state)], large.next_state)


def test_too_many_states_are_rejected(monkeypatch):
    monkeypatch.setattr(table_module, "CAPACITIES", (8,))
    with pytest.raises(ValueError, match="limit is 8"):
        NgramModel.estimate(NAMES).compile(ALPHABET)


def test_a_separator_starts_a_new_entry():
    table = add_spelling_variants(NgramModel.estimate(NAMES).compile(ALPHABET), ALPHABET)
    assert get_prob(table, "Martin", " ") > 0.3 > 50 * get_prob(table, "Mart", " ")
    assert np.exp(table.log_probs[get_state_after(table, "Martin"), END]) > 0.3
    assert get_state_after(table, "Martin - ") == get_state_after(table, "Jeanne-") == 0
    assert get_prob(table, "Martin - Jea", "n") > 0.8


def test_a_separator_inside_an_entry_continues_that_entry():
    table = add_spelling_variants(NgramModel.estimate(["Marie-ann"] * 5).compile(ALPHABET), ALPHABET)
    assert get_prob(table, "Marie-", "a") > 0.8


def test_an_uppercase_lexicon_predicts_mixed_case_and_accented_text():
    table = NgramModel.estimate([name.upper() for name in NAMES]).compile(ALPHABET)
    assert is_uppercase_lm(table, ALPHABET)
    for texts in NAMES, ["1926", "75011"]:
        assert not is_uppercase_lm(NgramModel.estimate(texts).compile(ALPHABET), ALPHABET)
    table = add_spelling_variants(table, ALPHABET)
    assert is_uppercase_lm(table, ALPHABET)
    assert get_prob(table, "Marti", "n") > 0.25
    assert get_prob(table, "Bér", "t") > 0.25

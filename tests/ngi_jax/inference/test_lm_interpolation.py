"""The effect of a user LM on predictions. These properties hold for any adequately trained model."""

import jax
import numpy as np
import pytest

from lm import END, NgramModel
from lm.compact import compile_compact_table
from lm.variants import match_uppercase_lm
from ngi_jax import Recognizer
from ngi_jax.language import loading
from ngi_jax.language.alphabet import encode_text
from ngi_jax.metrics import error_rates
from ngi_jax.model.lm_interpolation import DEFAULT_LM_INDEX, NO_LM_INDEX, LmInterpolator
from ngi_jax.model.search import SearchConfig
from tests.ngi_jax.model.search_inputs import create_lms

NAMES = ["Kowalczyk", "Nguyen", "Okonkwo", "Bjornsen", "Szabo", "Yilmaz", "Quiroga", "Dzhafar"]
MISMATCHED_LISTS = [
    ["Martin", "Dupont", "Lefebvre"] * 20,
    ["A"] * 100,
    [f"{n % 28}/{n % 12}/19{n}" for n in range(99)],
]
ALPHABET = " -AEHILMNRTÉÈaehilmnrtéè"


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer.load()


def compute_cer(recognizer, images, references, lm):
    return error_rates([reading.text for reading in recognizer.read(images, lm=lm)], references)["cer"]


@pytest.fixture(scope="module")
def score_text():
    """Returns a function from a text to its fusion scores with a list, with no LM and with the default LM."""
    default_table = compile_compact_table(NgramModel.estimate(["le temte", "Le LAMINE EN MER"]), ALPHABET)
    user_table = loading.compile_user_table(NgramModel.estimate(["Martin", "Hélène"]), ALPHABET)
    lms = create_lms(ALPHABET, default_table, [user_table], [0, NO_LM_INDEX, DEFAULT_LM_INDEX])
    interpolator = LmInterpolator(lms, SearchConfig(lm_weight=0.5))
    step = jax.jit(interpolator.step)

    def score_text(text):
        tokens, state, scores = [*encode_text(text, ALPHABET), END], interpolator.create_state(1), []
        for position, (previous_token, token) in enumerate(zip([END, *tokens], tokens, strict=False)):
            state, outputs = step(state, np.full((3, 1), previous_token), position)
            scores.append(np.asarray(outputs.scores)[:, 0, token])
        return np.sum(scores, axis=0)

    return score_text


@pytest.mark.parametrize("text", ["Martin", "MARTIN", "Hélène", "le Martin", "Marti Martin-le"])
def test_an_entry_gains_a_bonus_anywhere_in_a_line(score_text, text):
    with_list, with_none, with_default = score_text(text)
    assert with_list > with_default + 3 and abs(with_none) < 1e-3


@pytest.mark.parametrize("text", ["le", "le temte", "Le LAMINE"])
def test_other_words_score_as_without_a_list(score_text, text):
    with_list, _, with_default = score_text(text)
    assert with_list == pytest.approx(with_default, abs=0.5)


def test_a_prefix_of_an_entry_gains_less_than_the_entry(score_text):
    prefix_gain, entry_gain = (score_text(text) @ [1, 0, -1] for text in ("Marti", "Martin"))
    assert prefix_gain < entry_gain - 1.5


def test_a_mismatched_lm_does_not_override_a_legible_image(recognizer, draw):
    references = ["bonjour", "Marlin", "village", "Durand", "maison", "Lefort", "1926", "Amiens"]
    images = [draw(text) for text in references]
    max_cer = 1.25 * compute_cer(recognizer, images, references, "none") + 1 / len("".join(references))
    for entries in MISMATCHED_LISTS:
        assert compute_cer(recognizer, images, references, NgramModel.estimate(entries)) <= max_cer


def test_a_single_word_lm_improves_multiword_lines_without_truncating_them(recognizer, draw):
    references = [" ".join(np.roll(NAMES, shift)[:3]) for shift in range(len(NAMES))]
    sharp_images, names = [draw(text) for text in references], NgramModel.estimate(NAMES)
    for scale in range(4, 16):  # until the blur causes errors without an LM
        images = [image.reduce(scale).resize(image.size) for image in sharp_images]
        if (baseline_cer := compute_cer(recognizer, images, references, "none")) > 0.08:
            break
    assert compute_cer(recognizer, images, references, names) < 0.7 * baseline_cer
    for lm in names, NgramModel.estimate(NAMES[:1] * 100):
        assert [len(reading.words) for reading in recognizer.read(sharp_images, lm=lm)] == [3] * len(
            references
        )


def test_user_lms_on_real_handwriting(shared_data, recognizer):
    from ngi_jax.data.dataset import load_rows, select_split

    rows = select_split(load_rows(shared_data / "handwriting" / "copiste-words"), "valid")
    rows = [row for row in rows if len(row.text) > 5][::8]
    images, references = [row.image for row in rows], [row.text for row in rows]
    baseline_cer = compute_cer(recognizer, images, references, "none")
    assert compute_cer(recognizer, images, references, NgramModel.estimate(references)) < 0.6 * baseline_cer
    for lm in (
        shared_data / "handwriting/name-lists/form-names.tsv",
        *map(NgramModel.estimate, MISMATCHED_LISTS),
    ):
        assert compute_cer(recognizer, images, references, lm) <= 1.25 * baseline_cer


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("MARTiN", "MARTIN"),
        ("HÉLÈNE", "HÉLÈNE"),
        ("RéMI-MARTiN", "RÉMI-MARTIN"),
        ("Hélène MARTiN", "Hélène MARTIN"),
    ],
)
def test_mostly_uppercase_words_are_converted_and_keep_their_accents(prediction, expected):
    assert match_uppercase_lm(ALPHABET, prediction) == expected


def test_an_uppercase_lm_without_accents_penalizes_them_less_than_a_mixed_case_lm():
    def compute_accent_ratio(entry):
        table = loading.compile_inference_table(NgramModel.estimate({entry: 100}), ALPHABET)
        accented, unaccented = (table.log_probs[0, ALPHABET.index(letter) + 1] for letter in "ÉE")
        return np.exp(accented - unaccented)

    assert compute_accent_ratio("EMILE") > 0.15 > compute_accent_ratio("Emile")


def test_an_uppercase_lm_respells_predictions_and_logs_a_warning(recognizer, draw, tmp_path, caplog):
    (tmp_path / "names.txt").write_text("MARTIN\nHELENE\nЖАН\n", "utf-8")
    readings = recognizer.read([draw("MARTiN"), draw("Martin")], lm=tmp_path / "names.txt")
    assert [reading.text for reading in readings] == ["MARTIN", "Martin"]
    assert "3 of 3 entries are uppercase" in caplog.text
    assert "1 of 3 entries contain characters outside the model's alphabet (А Ж Н)" in caplog.text


def test_an_unnormalized_list_gives_the_same_table(tmp_path):
    (tmp_path / "normalized").write_text("Hélène Martin\nRémi\n", "utf-8")
    (tmp_path / "raw").write_text('\ufeff\r\nHe\u0301le\u0300ne\u00a0Martin \r\n\r\n"Rémi"', "utf-8")
    np.testing.assert_equal(
        *(loading.load_table(tmp_path / name, ALPHABET) for name in ("normalized", "raw"))
    )


def test_a_cached_table_keeps_its_warnings_and_a_corrupt_one_is_rebuilt(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(loading, "_MIN_CACHED_STATE_COUNT", 0)
    (path := tmp_path / "names.txt").write_text("MARTIN\nHELENE\n")
    expected = loading.load_table(path, ALPHABET)
    for byte_count in 0, 200:
        (corrupt_path,) = tmp_path.glob("tables/*entries*")
        corrupt_path.write_bytes(corrupt_path.read_bytes()[:byte_count])
        np.testing.assert_equal(loading.load_table(path, ALPHABET), expected)
    monkeypatch.setattr(NgramModel, "compile", None)
    np.testing.assert_equal(loading.load_table(path, ALPHABET), expected)
    assert caplog.text.count("are uppercase") == 4

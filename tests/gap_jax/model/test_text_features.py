from gap_jax.model.text_features import compute_text_features


def test_text_features_distinguish_a_continuation_from_a_first_line():
    first_line, similar_line, continuation, blank, caseless = compute_text_features(
        ["Mean (SD,", " Été (n, ", "years)", " ", "表格"]
    )
    assert (first_line == similar_line).all() and (first_line != continuation)[[0, 1, 3]].all()
    assert not blank.any() and not caseless[:2].any()

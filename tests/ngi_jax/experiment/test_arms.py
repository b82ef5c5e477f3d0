"""The search weights of each score. A stub replaces decoding."""

from dataclasses import replace
from types import SimpleNamespace

from ngi_jax.experiment import arms


def test_the_text_only_score_decodes_the_target_with_the_search_weights_of_the_source(monkeypatch, tmp_path):
    class StubEvaluator:
        def __init__(self, rows, domain, tuning_row_count):
            self.domain = domain

        def evaluate(self, engine, config, weight_names):
            if weight_names:
                config = replace(config, lm_weight={"source": 0.5, "target": 2.0}[self.domain])
            return SimpleNamespace(domain=self.domain, search=config)

    model = SimpleNamespace(architecture=SimpleNamespace(ctc=True))
    monkeypatch.setattr(arms, "_DomainEvaluator", StubEvaluator)
    monkeypatch.setattr(arms, "_load_split", lambda workdir: [])
    monkeypatch.setattr(arms.ModelBundle, "load", lambda workdir: model)
    monkeypatch.setattr(arms, "Engine", lambda model: None)

    (arm,) = arms.evaluate_arms([tmp_path], arms.ArmOptions(searches=["loop"]))
    assert [(score.domain, score.search.lm_weight) for score in (arm.source, arm.target, arm.text_only)] == [
        ("source", 0.5),
        ("target", 2.0),
        ("target", 0.5),
    ]

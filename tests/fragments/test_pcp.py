import json

import numpy as np
import pandas as pd
import pytest

import methylmark as mm

OUTCOME = {"model": "pcp", "time": "days", "event": "status", "n_folds": 3, "n_repeats": 1}


@pytest.fixture(scope="module")
def data(make_table):
    """The hazard rises e^1.5-fold with each unit of a risk that one family measures. Age does nothing."""
    rng = np.random.default_rng(1)
    risk = rng.normal(size=120)
    true, lost = rng.exponential(500 * np.exp(-1.5 * risk)), rng.uniform(30, 1500, 120)
    sheet = {"days": np.minimum(true, lost), "status": np.where(true < lost, "Dead", "Alive")}
    sheet |= {"age": rng.normal(60, 8, 120), "trial": np.repeat(["A", "B"], 60)}
    return make_table(pd.DataFrame(sheet), ratio=1.5 * risk, motif=0)


def test_the_planted_risk_is_found(data, cli, tmp_path):
    data.to_df().join(data.obs).to_csv(tmp_path / "t.csv")
    options = ["--time", "days", "--event", "status", "--covariate", "age", "--folds", 3, "--repeats", 1]
    cli("train", tmp_path / "t.csv", "--model", "pcp", *options, "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    early = data.obs_names[(data.obs["status"] == "Alive") & (data.obs["days"] < 365)]
    assert summary["auc_ci"][0] > 0.55
    assert summary["weighted_auc"] == pytest.approx(summary["auc"], abs=0.02)
    assert summary["n_censored_early"] == len(early) == 120 - summary["n_cases"] - summary["n_controls"] > 5
    assert sum(group["n"] for group in summary["survival"]) == 120
    assert summary["survival"][0]["log_rank_p"] < 1e-6
    together = {row["term"]: row for row in summary["cox"] if row["model"] == "together"}
    assert together["high PCP"]["hazard_ratio_low"] > 2
    assert together["age"]["hazard_ratio"] == pytest.approx(1, abs=0.06)
    scores = mm.apply(tmp_path / "panel.json", tmp_path / "t.csv")
    assert mm.evaluate.concordance(data.obs["days"], data.obs["status"] == "Dead", scores["score"]) > 0.7


def test_a_trial_that_is_left_out_is_scored_by_the_other_alone(data):
    result = mm.train(data, leave_out="trial", **OUTCOME)
    first, second = (data[data.obs["trial"] == name].copy() for name in "AB")
    expected = mm.train(first, **OUTCOME).model.decision_function(second.X)
    np.testing.assert_allclose(result.patients["score"][second.obs_names], expected)
    assert list(result.by_cohort.index) == ["A", "B"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"days": lambda sheet: sheet["days"] / 30}, "unit of the times"),
        ({"patient": np.arange(120) // 2}, "one sample per patient"),
        ({"days": -1}, "from 0 up"),
        ({"status": "Alive"}, "No patient had an event"),
    ],
)
def test_wrong_follow_up(data, change, message):
    with pytest.raises(mm.InputError, match=message):
        mm.train(data, samples=data.obs.assign(**change), **OUTCOME)

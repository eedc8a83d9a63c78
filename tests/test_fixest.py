"""Published panels, against fixest's answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg
from tests.reference import DATA, needs_data, read_json

CASES = read_json("r_panel/expected.json").get("panel", {})


@needs_data
@pytest.mark.parametrize("source", [pd.read_csv, str])
@pytest.mark.parametrize("name", CASES)
def test_a_case(name, source):
    case = CASES[name]
    data, se = source(DATA / "r_panel" / case["csv"]), case["se"]
    if isinstance(se, dict):
        se = getattr(fastreg, se["kind"])(**{key: value for key, value in se.items() if key != "kind"})
    fit = fastreg.lm(case["formula"], data, weights=case["weights"], se=se, cluster=case["cluster"])
    assert sorted(fit.names) == sorted(case["names"])
    for field in ("estimate", "stderr", "p"):
        assert_allclose([getattr(fit[term], field) for term in case["names"]], case[field], rtol=1e-7)
    assert (fit.nobs, fit.df_residual) == (case["nobs"], case["df_residual"])
    for field in ("r2", "within_r2"):
        if case[field] is not None:
            assert_allclose(getattr(fit, field), case[field], rtol=1e-7)
    if case["first_stage_f"]:
        assert_allclose(fit.first_stage["f"], case["first_stage_f"], rtol=1e-7)
    if wald := case["wald"]:
        test = fit.wald(*wald["names"])
        assert_allclose([test.f, test.p], [wald["f"], wald["p"]], rtol=1e-7)
    rows = pd.read_csv(DATA / "r_panel" / case["csv"]).iloc[case["rows"]]
    assert_allclose(fit.predict(rows), np.array(case["fitted"]), rtol=1e-7)

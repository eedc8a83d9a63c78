import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg
from tests.exact import by_lapack, problem

torch = pytest.importorskip("torch")


def test_strided_tensors_that_require_gradients():
    X, y = problem(60_000, 3)
    tensor, response = torch.tensor(np.repeat(X.T, 2, axis=1), requires_grad=True).T[::2], torch.tensor(y)
    fit = fastreg.fit(tensor, response)
    assert_allclose(fit.params, by_lapack(X, y), atol=1e-12)
    assert_allclose(fit.predict(tensor).numpy(), fit.predict(X), atol=1e-12)
    assert_allclose(fit.predict(tensor[0]).numpy(), fit.predict(X[0]))
    step = fastreg.gradient_step(torch.ones(4, requires_grad=True), tensor, response, 0.01)
    assert_allclose(step.numpy(), fastreg.gradient_step(np.ones(4), X, y, 0.01), atol=1e-12)
    groups = np.arange(len(y)) % 50
    assert_allclose(
        fastreg.fit(tensor, y, cluster=torch.tensor(groups)).cov, fastreg.fit(X, y, cluster=groups).cov
    )


def test_bfloat16_rounding_aliases_a_total():
    X, y = problem(100_000, 2)
    tensor = torch.tensor(np.c_[X, X.sum(axis=1)]).bfloat16()
    with pytest.warns(fastreg.FitWarning, match="x3"):
        fit = fastreg.fit(tensor, y)
    assert_allclose(fit.params[:3], by_lapack(tensor[:, :2].double().numpy(), y), atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X * 1j, "X holds complex"),
        (lambda X: X.to("meta"), r"Pass X.cpu\(\)"),
        (lambda X: X.to_sparse(), "sparse"),
    ],
)
def test_tensors_that_cannot_be_read(change, message):
    with pytest.raises(TypeError, match=message):
        fastreg.fit(change(torch.ones(3, 2)), [1, 2, 3])

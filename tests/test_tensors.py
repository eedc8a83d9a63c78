"""What is particular to tensors. The `place` fixture runs the array tests on the GPU too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg
from tests.exact import by_lapack, problem

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@devices
@pytest.mark.parametrize("columns", [3, 80])
def test_strided_tensors_that_require_gradients(device, columns):
    X, y = problem(60_000, columns)
    wide = torch.tensor(np.repeat(X.T, 2, axis=1), device=device, requires_grad=True)
    tensor, response = wide.T[::2], torch.tensor(y, device=device)
    fit = fastreg.fit(tensor, response)
    assert_allclose(fit.params, by_lapack(X, y), atol=1e-12)
    predicted = fit.predict(tensor)
    assert predicted.device.type == device
    assert_allclose(predicted.cpu(), fit.predict(X), atol=1e-12)
    theta = torch.ones(columns + 1, device=device, requires_grad=True)
    step = fastreg.gradient_step(theta, tensor, response, 0.01)
    assert step.device.type == device
    assert_allclose(step.cpu(), fastreg.gradient_step(np.ones(columns + 1), X, y, 0.01), atol=1e-12)


@devices
def test_bfloat16_rounding_aliases_a_total(device):
    X, y = problem(100_000, 2)
    tensor = torch.tensor(np.c_[X, X.sum(axis=1)], device=device).bfloat16()
    with pytest.warns(fastreg.FitWarning, match="x3"):
        fit = fastreg.fit(tensor, y)
    assert_allclose(fit.params[:3], by_lapack(tensor[:, :2].double().cpu().numpy(), y), atol=1e-12)


@devices
def test_robust_errors_and_bad_input(device):
    X, y = problem(100_000, 3)
    groups = np.arange(len(y)) % 50
    tensors = [torch.tensor(values, device=device) for values in (X, y, groups)]
    assert_allclose(
        fastreg.fit(*tensors[:2], cluster=tensors[2]).stderr, fastreg.fit(X, y, cluster=groups).stderr
    )
    with pytest.raises(TypeError, match="X holds complex"):
        fastreg.fit(tensors[0] * 1j, y)
    with pytest.raises(ValueError, match="but y has 5"):
        fastreg.fit(tensors[0], tensors[1][:5])


@needs_gpu
@pytest.mark.parametrize(("columns", "dtype"), [(1, "f8"), (10, "f4"), (40, "i8"), (100, "f8"), (5, "i1")])
def test_sound_data_never_streams_to_the_host(columns, dtype, monkeypatch):
    from fastreg.sources.gpu import DeviceArrays

    X, y = problem(40_000_000 // (columns + 5), columns)
    X, w = (X * 9).astype(dtype), np.random.default_rng(0).uniform(size=len(y))
    y[::1000] = np.nan
    expected = fastreg.fit(X, y, weights=w, missing="drop")
    monkeypatch.setattr(DeviceArrays, "fold", None)
    X, y, w = (torch.tensor(values, device="cuda") for values in (X, y, w))
    fit = fastreg.fit(X, y, weights=w, missing="drop")
    assert_allclose(fit.params, expected.params, atol=1e-12)
    assert_allclose([fit.loglik, fit.nobs], [expected.loglik, expected.nobs], rtol=1e-11)
    assert fit.predict(X).is_cuda
    assert fastreg.cost(fit.params, X, y.nan_to_num()) > 0


@needs_gpu
@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_libraries_through_dlpack(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xp = pytest.importorskip(library)
    X, y = (values.astype("f4") for values in problem(100_000, 4))
    fit = fastreg.fit(xp.asarray(X)[::-1], xp.asarray(y)[::-1])
    assert_allclose(fit.params, by_lapack(X, y), atol=1e-12)
    predicted = fit.predict(xp.asarray(X))
    assert type(predicted) is type(xp.asarray(X))
    assert_allclose(predicted.tolist(), fit.predict(X), rtol=1e-6, atol=1e-6)  # JAX keeps float32

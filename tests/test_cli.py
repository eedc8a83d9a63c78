import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import cli, demo
from tests.exact import exact_fit
from tests.panels import panel

TEXT = "y,x,g,w\n1,1,a,1\n3,2,b,2\n5,3,a,1\n6,4,b,2\n8,5,a,1\n9,NA,b,1\n7,7,b,3\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text(TEXT)

    def run(*arguments):
        try:
            code = cli.main(arguments)
        except SystemExit as stop:
            code = stop.code
        return code, *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("--cluster a --cluster b", {"cluster": ["a", "b"]}),
        ("--se nw --lags 2 --time t --unit c", {"se": fastreg.NeweyWest(2, "t", "c")}),
        ("--se dk --lags 2 --time site", {"se": fastreg.DriscollKraay(2, "site")}),
    ],
)
def test_a_panel(run, arguments, options, tmp_path):
    formula, data = "y ~ x | a + b | price ~ z1", panel()
    data.to_csv(tmp_path / "panel.csv", index=False)
    output = run(
        "fit", "panel.csv", formula, *arguments.split(), "--json", "--save", "m.json", "--plot", "p.png"
    )[1]
    report, fit = json.loads(output), fastreg.lm(formula, data, **options)
    assert_allclose([row["stderr"] for row in report["coefficients"]], fit.stderr, rtol=1e-7)
    assert report["absorbed"] == {"a": 60, "b": 12} and report["first_stage"][0]["term"] == "price"
    assert_allclose(
        np.array(run("predict", "m.json", "panel.csv")[1].split()[1:], float), fit.predict(data), atol=1e-7
    )


def test_fit_prints_the_summary(run):
    expected = fastreg.lm("y ~ x + g", "data.csv", weights="w", se="HC1").summary() + "\n"
    assert run("fit", "data.csv", "y ~ x + g", "--weights", "w", "--se", "hc1") == (0, expected, "")


@pytest.mark.parametrize("solver", ["cholesky", "descent", "BFGS"])
def test_json_is_strict_and_warnings_go_to_stderr(run, solver):
    code, out, err = run("fit", "data.csv", "y ~ x + I(2 * x)", "--json", "--solver", solver)
    report = json.loads(out, parse_constant=pytest.fail)
    estimates = [row["estimate"] for row in report["coefficients"]]
    assert estimates == [*map(pytest.approx, fastreg.lm("y ~ x", "data.csv").params), None]
    assert (code, report["dropped"]) == (0, 1)
    assert err.startswith("fastreg: warning: Aliased")


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + g"])
def test_save_plot_and_predict(run, formula, tmp_path):
    assert run("fit", "data.csv", formula, "--save", "model.json", "--plot", "plot.png")[0] == 0
    assert (tmp_path / "plot.png").read_bytes()[1:4] == b"PNG"
    code, out, _ = run("predict", "model.json", "data.csv", "--interval", "confidence")
    assert (code, out.splitlines()[0], out.splitlines()[6]) == (0, "fit,lower,upper", "NA,NA,NA")
    expected = fastreg.lm(formula, "data.csv").predict_interval("data.csv", kind="confidence")
    assert_allclose(np.genfromtxt(out.splitlines()[1:], delimiter=",").T, expected)


def test_predict_uses_the_files_weights_and_keeps_rows_of_missing_values(run, tmp_path):
    fit = fastreg.lm("y ~ x", "data.csv", weights="w")
    fit.save("model.json")
    (tmp_path / "new.csv").write_text("x,w\n1,100\n\n,\n2,0.5\n")
    _, out, err = run("predict", "model.json", "new.csv", "--interval", "prediction")
    expected = fit.predict_interval({"x": [1, np.nan, 2]}, weights=[100, 1, 0.5])
    assert_allclose(np.genfromtxt(out.splitlines()[1:], delimiter=",").T, expected)
    assert not err


def test_predict_streams_a_row_for_each_row_of_an_array_model(run, tmp_path):
    fastreg.fit({"x": [1, 2, 3]}, {"=y": [2, 4, 6], "z": [0, 1, 2]}).save("model.json")
    (tmp_path / "new.csv").write_text("x\n" + "5\n" * 300_000)
    assert run("predict", "model.json", "new.csv", "-o", "out.csv") == (0, "", "")
    assert (tmp_path / "out.csv").read_text() == "fit_=y,fit_z\n" + "10.0,4.0\n" * 300_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("fit", "absent.csv", "y ~ x"), "No such file"),
        (("fit", "data.csv", "y ~ xx", "--plot", "out.png"), "Did you mean 'x'"),
        (("fit", "data.csv", "y ~ x", "--plot", "out.what", "--save", "out.json"), "not supported"),
        (("fit", "data.csv", "y ~ x", "--save", "absent/out.json"), "absent/out.json: No such"),
        (("fit", "data.csv", "y ~ x", "--save", "data.csv"), "another name"),
        (("fit", "data.csv", "y ~ x", "--alpha", "0.1"), "--solver descent"),
        (("fit", "data.csv"), "required: formula"),
        (("predict", "data.csv", "data.csv"), "not a saved model"),
        (("predict", "model.json", "late.csv"), "level 'z' in late.csv, line 100002"),
        (("predict", "model.json", "late.csv", "-o", "out.csv"), "level 'z'"),
    ],
)
def test_bad_input_gives_one_line_and_no_output(run, arguments, message, tmp_path):
    fastreg.lm("y ~ x + g", "data.csv").save("model.json")
    (tmp_path / "late.csv").write_text("x,g\n" + "1,a\n" * 100_000 + "1,z\n")
    code, out, err = run(*arguments)
    assert code and not out
    assert message in err and err.count("\n") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "late.csv", "model.json"]
    assert (tmp_path / "data.csv").read_text() == TEXT


@pytest.mark.skipif(os.name != "posix", reason="no /dev/stdout")
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_output_named_as_stdout_is_appended(name, tmp_path):
    fastreg.lm("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 6]}).save(tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("x\n5\n")
    (tmp_path / "log").write_text("earlier\n")
    arguments = ["predict", tmp_path / "model.json", tmp_path / "new.csv", "-o", name]
    with open(tmp_path / "log", "a") as log:
        subprocess.run([sys.executable, "-m", "fastreg", *arguments], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == "earlier\nfit\n10.0\n"


@pytest.mark.skipif(os.name != "posix", reason="no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_temporary_file(name, run, tmp_path):
    assert run("fit", "data.csv", "y ~ x", "--save", "model.json")[0] == 0
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    (tmp_path / "out.csv").write_text("earlier")
    script = f"""import signal, sys, fastreg.cli
signal.signal(signal.{name}, signal.SIG_DFL)
fastreg.Fit.predict = lambda *_, **__: signal.raise_signal(signal.{name})
fastreg.cli.main(sys.argv[1:])"""
    arguments = ["predict", tmp_path / "model.json", tmp_path / "data.csv", "-o", tmp_path / "out.csv"]
    code = subprocess.call([sys.executable, "-c", script, *arguments], cwd=Path(__file__).parents[1])
    assert code == 128 + signal.Signals[name]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "model.json", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_the_module_runs_as_a_program():
    assert (
        subprocess.check_output([sys.executable, "-m", "fastreg", "--version"], text=True)
        == f"{fastreg.__version__}\n"
    )


def test_the_demo_reports_true_digits(capsys):
    X, y, params = demo.known_problem(200, 3)
    assert exact_fit(X, y)[0].tolist() == params.tolist()
    demo.run(100_000)
    ours = [
        float(line.split()[-1])
        for line in capsys.readouterr().out.splitlines()
        if line.startswith("fastreg.fit")
    ]
    assert len(ours) == 2 and min(ours) >= 14


def test_a_lasso_with_no_path_is_drawn_and_saved(run, tmp_path):
    assert (
        run("fit", "data.csv", "y ~ x + g", "--lasso", "0.1", "--plot", "p.png", "--save", "m.json")[0] == 0
    )
    assert (tmp_path / "p.png").read_bytes()[1:4] == b"PNG" and fastreg.load("m.json").alpha == 0.1

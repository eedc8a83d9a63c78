"""With no extras installed: the core works, and each feature that needs one says what to install."""

from importlib.resources import files
from pathlib import Path

import fastreg

assert files("fastreg").joinpath("py.typed").is_file()
fit = fastreg.lm("y ~ x + g", {"y": [1, 2, 4, 9, 8], "x": [1, 2, 3, 4, 5], "g": list("ababa")}, se="HC1")
assert "gb" in fit.summary()
Path("data.csv").write_text("y,x\n1,2\n")

for use, packages in (
    (lambda: fastreg.lm("y ~ x", "data.csv"), "polars pyarrow tqdm"),
    (lambda: fastreg.plot, "matplotlib"),
    (lambda: fastreg.sklearn, "scikit-learn"),
):
    try:
        use()
    except ImportError as error:
        assert str(error).endswith(f"pip install {packages}"), error
    else:
        raise AssertionError(f"{packages} should be missing")
print("Each missing extra is named.")

"""Plots of a fit. They take and return Matplotlib axes, and stay readable at millions of rows."""

from fastreg.support.optional import require

require("matplotlib", "Plotting")

from fastreg.plot._coefficients import coefficients  # noqa: E402
from fastreg.plot._descent import descent  # noqa: E402
from fastreg.plot._diagnostics import diagnostics  # noqa: E402
from fastreg.plot._line import line  # noqa: E402
from fastreg.plot._path import path  # noqa: E402

__all__ = ["coefficients", "descent", "diagnostics", "line", "path"]

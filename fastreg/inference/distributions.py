"""Tails and quantiles. SciPy loads on first use, which keeps start-up short."""

import numpy as np

from fastreg.support.checks import check_number


def t_tail(t: np.ndarray, df: int | np.ndarray) -> np.ndarray:
    """Two-sided p-values."""
    from scipy.special import stdtr

    return 2 * stdtr(df, -np.abs(t))


def t_quantile(level: float, df: int) -> float:
    """For a two-sided interval."""
    from scipy.special import stdtrit

    return -float(stdtrit(df, _tail_share(level)))


def t_quantiles(level: float, df: np.ndarray) -> np.ndarray:
    """For many fits, which have few different degrees of freedom."""
    from scipy.special import stdtrit

    distinct, places = np.unique(df, return_inverse=True)
    return -stdtrit(distinct, _tail_share(level))[places]


def _tail_share(level: float) -> float:
    return (
        1 - check_number("level", level, lambda share: 0 < share < 1, "a share between 0 and 1, such as 0.95")
    ) / 2


def f_tail(f: np.ndarray, numerator: int | np.ndarray, denominator: int) -> np.ndarray:
    from scipy.special import fdtrc

    return fdtrc(numerator, denominator, f)

"""Random panels, and their answers from explicit dummies and textbook formulas."""

import numpy as np
import pandas as pd


def panel(seed=0, rows=600, levels=(60, 12, 5)):
    rng = np.random.default_rng(seed)
    keys = {name: rng.integers(0, count, rows) for name, count in zip("abc", levels, strict=False)}

    def column():
        return rng.normal(size=rows) + sum(rng.normal(size=key.max() + 1)[key] for key in keys.values())

    x, u, z1, z2, shock = (column() for _ in range(5))
    price = z1 + z2 / 2 + shock + rng.normal(size=rows)
    numbers = {
        "x": x,
        "u": u,
        "z1": z1,
        "z2": z2,
        "price": price,
        "y": x - 2 * u + price + shock + column(),
        "y2": column(),
    }
    labels = {
        "g": rng.choice(["p", "q", "r"], rows),
        "site": rng.integers(0, 25, rows),
        "t": rng.permutation(rows),
    }
    return pd.DataFrame(keys | numbers | labels | {"w": rng.uniform(0.2, 3, rows)})


def without_singletons(data, keys):
    while (alone := np.any([~data.duplicated(key, keep=False) for key in keys], axis=0)).any():
        data = data[~alone]
    return data


def dummies(data, keys):
    return np.hstack([pd.get_dummies(data[key]).to_numpy(float) for key in keys] or [np.ones((len(data), 1))])


class Textbook:
    """Two-stage least squares, after projecting out the keys' dummies, or else a constant."""

    def __init__(self, data, columns, keys=(), weights=None, instruments=None, response="y"):
        self.data = data = without_singletons(data, keys) if keys else data
        root = np.sqrt(data[[weights]].to_numpy()) if weights else np.ones((len(data), 1))
        U, sizes, _ = np.linalg.svd(dummies(data, keys) * root, full_matrices=False)
        U = U[:, sizes > 1e-9]

        def within(names):
            values = data[names].to_numpy(float) * root
            return values - U @ (U.T @ values)

        X, y, Q = within(columns), within([response])[:, 0], np.linalg.qr(within(instruments or columns))[0]
        self.shares = np.linalg.pinv(Q @ (Q.T @ X))
        self.coef, self.n, self.df = self.shares @ y, len(data), len(data) - U.shape[1] - len(columns)
        self.errors = y - X @ self.coef
        self.residuals, self.scores = self.errors / root[:, 0], (self.shares * self.errors).T
        self.within_r2 = 1 - self.errors @ self.errors / (y @ y)

    def classical(self):
        return self.shares @ self.shares.T * (self.errors @ self.errors) / self.df

    def paired(self, kernel):
        """The scores' products, with a weight for each pair of rows."""
        return self.scores.T @ kernel @ self.scores

    def clustered(self, keys, df=None):
        shared = np.any([np.equal.outer(*[self.data[key].to_numpy()] * 2) for key in keys], axis=0)
        groups = self.data[keys].nunique().min()
        return self.paired(shared) * groups / (groups - 1) * (self.n - 1) / (df or self.df)

    def bartlett(self, lags, time, unit=None):
        periods, steps = np.unique(self.data[time], return_inverse=True)
        kernel = np.maximum(0, 1 - abs(np.subtract.outer(steps, steps)) / (lags + 1))
        if unit:
            kernel *= np.equal.outer(*[self.data[unit].to_numpy()] * 2)
        return self.paired(kernel) * len(periods) / (len(periods) - 1) * (self.n - 1) / self.df

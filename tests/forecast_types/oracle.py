"""A slow reference for the parametric types: textbook formulas in mpmath, and its quadrature."""

import itertools
from dataclasses import dataclass

import mpmath as mp
import numpy as np

import fastuq as fq

INF = float("inf")


@dataclass(frozen=True)
class Law:
    """One distribution. `how` is "censored" or "truncated", and `squared` squares the result."""

    family: str
    mu: float
    scale: float
    lower: float = -INF
    upper: float = INF
    how: str = "censored"
    squared: bool = False

    def forecast(self, mu=None, scale=None):
        kind = fq.Normal if self.family == "normal" else fq.Logistic
        made = kind(self.mu if mu is None else mu, self.scale if scale is None else scale)
        if (self.lower, self.upper) != (-INF, INF):
            wrapper = fq.Censored if self.how == "censored" else fq.Truncated
            made = wrapper(made, self.lower, self.upper)
        return fq.Squared(made) if self.squared else made

    # In the variable before any squaring.

    def _tail(self, x, sign):
        z = sign * (mp.mpf(x) - self.mu) / self.scale
        return mp.ncdf(-z) if self.family == "normal" else 1 / (1 + mp.exp(z))

    def _between(self, a, b):
        if a > self.mu:
            return self._tail(a, 1) - self._tail(b, 1)
        return self._tail(b, -1) - self._tail(a, -1)

    def _kept(self):
        return self._between(self.lower, self.upper) if self.how == "truncated" else 1

    def _density(self, x):
        z = (mp.mpf(x) - self.mu) / self.scale
        standard = mp.npdf(z) if self.family == "normal" else 1 / (2 * mp.cosh(z / 2)) ** 2
        return standard / self.scale / self._kept()

    def _root(self, x):
        return mp.sign(x) * mp.sqrt(abs(x)) if self.squared else x

    def _value(self, x):
        return mp.mpf(x) ** 2 if self.squared else mp.mpf(x)

    def _marks(self):
        mode = min(max(self.mu, self.lower), self.upper)
        step = self.scale
        if self.family == "normal":
            step = self.scale / max(1, abs(mode - self.mu) / self.scale / 4)
        marks = [mode + k * step for k in (-60, -25, -9, -3, 0, 3, 9, 25, 60)]
        return sorted({min(max(mark, self.lower), self.upper) for mark in marks})

    # In the forecast variable.

    def marks(self):
        return [self._value(mark) for mark in self._marks()]

    def atoms(self):
        if self.how == "truncated":
            return []
        ends = [(self.lower, -1), (self.upper, 1)]
        return [(self._value(end), self._tail(end, sign)) for end, sign in ends if abs(end) < INF]

    def cdf(self, x):
        x = self._root(x)
        if not self.lower <= x < self.upper:
            return mp.mpf(x >= self.upper)
        return self._between(self.lower if self.how == "truncated" else -INF, x) / self._kept()

    def above(self, x):
        x = self._root(x)
        if not self.lower <= x < self.upper:
            return mp.mpf(x < self.lower)
        return self._between(x, self.upper if self.how == "truncated" else INF) / self._kept()

    def log_density(self, x):
        for place, mass in self.atoms():
            if x == place:
                return mp.log(mass)
        root = self._root(x)
        return mp.log(self._density(root) / (2 * root if self.squared else 1))

    def mean_of(self, function):
        smooth = integral(lambda x: function(self._value(x)) * self._density(x), self._marks())
        return smooth + sum(function(place) * mass for place, mass in self.atoms())

    def crps(self, y, bounds=(-INF, INF)):
        marks = within([*self.marks(), y], bounds)
        return integral(lambda x: (self.cdf(x) if x < y else self.above(x)) ** 2, marks)

    def entropy(self, bounds=(-INF, INF)):
        return integral(lambda x: self.cdf(x) * self.above(x), within(self.marks(), bounds))

    def divergence(self, other):
        marks = within([*self.marks(), *other.marks()], (-INF, INF))
        return integral(lambda x: (self.above(x) - other.above(x)) ** 2, marks)

    def nodes(self, per_scale=40):
        """Values and probabilities of a fine rule in NumPy, for double integrals."""
        first, last = self._marks()[0], self._marks()[-1]
        edges = np.linspace(first, last, int((last - first) / self.scale * per_scale / 20) + 2)
        t, w = np.polynomial.legendre.leggauss(20)
        x = (edges[:-1, None] + np.diff(edges)[:, None] * (t + 1) / 2).ravel()
        z = (x - self.mu) / self.scale
        standard = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        if self.family == "logistic":
            standard = 1 / (2 * np.cosh(z / 2)) ** 2
        masses = (
            standard / self.scale / float(self._kept()) * np.outer(np.diff(edges), w / 2).ravel()
        )
        atoms = np.array(self.atoms(), float).reshape(-1, 2)
        x, masses = np.r_[x**2 if self.squared else x, atoms[:, 0]], np.r_[masses, atoms[:, 1]]
        return x[masses > 1e-14], masses[masses > 1e-14]


def within(marks, bounds):
    return sorted({min(max(mark, bounds[0]), bounds[1]) for mark in marks})


def integral(function, marks):
    """mpmath's tolerance is absolute, so the integrand is scaled to about 1 first."""
    pieces = list(itertools.pairwise(map(mp.mpf, marks)))
    near = (a + (b - a) * share for a, b in pieces for share in (0.01, 0.99))
    size = max((abs(function(x)) for x in near), default=0) or 1
    return size * sum(mp.quad(lambda x: function(x) / size, piece) for piece in pieces)

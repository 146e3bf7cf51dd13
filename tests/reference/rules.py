"""Rules in mpmath. `kernel` takes two vectors; `normal` is its mean for a normal difference."""

import mpmath as mp

mp.mp.dps = 40


class Rule:
    name = ""
    growth = 0
    """The power of the variance that the rule's moments grow with."""

    @property
    def bma_growth(self):
        return self.growth

    def kernel(self, x, y):
        raise NotImplementedError

    def normal(self, delta, variance):
        raise NotImplementedError


def squared_distance(x, y):
    return mp.fsum((a - b) ** 2 for a, b in zip(x, y, strict=True))


class Energy(Rule):
    name = "energy"

    def __init__(self, beta=1.0):
        self.beta, self.growth = mp.mpf(beta), beta / 2

    def kernel(self, x, y):
        return squared_distance(x, y) ** (self.beta / 2)

    def normal(self, delta, variance):
        (d,), (v,), b = delta, variance, self.beta
        central = (2 * v) ** (b / 2) * mp.gamma((b + 1) / 2) / mp.sqrt(mp.pi)
        return central * mp.hyp1f1(-b / 2, 0.5, -(d**2) / (2 * v))


class Gaussian(Rule):
    name = "gaussian"

    def __init__(self, gamma):
        self.gamma = mp.mpf(float(gamma))

    def kernel(self, x, y):
        return -mp.expm1(-squared_distance(x, y) / self.gamma**2)

    def normal(self, delta, variance):
        return -mp.expm1(
            -mp.fsum(
                mp.log1p(2 * v / self.gamma**2) / 2 + d**2 / (self.gamma**2 + 2 * v)
                for d, v in zip(delta, variance, strict=True)
            )
        )


class SquaredError(Rule):
    name, growth = "squared_error", 1

    def kernel(self, x, y):
        return squared_distance(x, y)

    def normal(self, delta, variance):
        return mp.fsum(d**2 for d in delta) + mp.fsum(variance)


class Log(Rule):
    name, growth, bma_growth = "log", 1, 0


class Variogram(Rule):
    def __init__(self, p=0.5):
        self.p = mp.mpf(p)

    def kernel(self, x, y):
        return mp.fsum(
            (abs(x[i] - x[j]) ** self.p - abs(y[i] - y[j]) ** self.p) ** 2
            for i in range(len(x))
            for j in range(len(x))
        )


class Custom(Rule):
    """`function` takes two lists of mpmath numbers."""

    def __init__(self, function):
        self.function = function

    def kernel(self, x, y):
        return self.function(x, y) - self.function(x, x) / 2 - self.function(y, y) / 2


class Clipped(Rule):
    def __init__(self, rule, lower=-mp.inf, upper=mp.inf):
        self.rule, self.lower, self.upper = rule, mp.mpf(lower), mp.mpf(upper)

    def kernel(self, x, y):
        x, y = ([min(max(a, self.lower), self.upper) for a in v] for v in (x, y))
        return self.rule.kernel(x, y)

"""How much CRPS a fit really loses, beside the epistemic part that its refits give."""

import numpy as np
from scipy import signal

import fastuq as fq
from fastuq.postprocess import Emos

PATTERN = np.linspace(-1, 1, 5) / np.linspace(-1, 1, 5).std(ddof=1)


def weather(rng, cases, points, correlation):
    """Standard normal series with this day-to-day correlation."""
    noise = rng.normal(size=(cases, points))
    noise[1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=0)


def ensemble(m, log_s):
    """Members with this mean and log spread, and the true distribution of their observation."""
    members = m[..., None] + np.exp(log_s)[..., None] * PATTERN
    return fq.Samples(members), fq.Normal(0.5 + 0.9 * m, np.exp(0.2 + 0.6 * log_s))


def epistemic_and_lost(cases, correlation=0.0, *, points=400, shift=0.0, unobserved=0, **options):
    """Their means over `points` independent histories, for new forecasts whose mean lies `shift`
    standard deviations from the usual. Each history ends with `unobserved` further forecasts."""
    rng = np.random.default_rng(cases)
    m, log_s, error = (weather(rng, cases + unobserved, points, correlation) for _ in range(3))
    error[cases:] = np.nan
    past, truth = ensemble(3 * m, 0.4 * log_s)
    model = Emos(**{"family": "normal", "refits": 20} | options).fit(
        past, truth.mu + truth.sigma * error, dim=0
    )
    m, log_s = rng.normal(size=(2, 20, points))
    new, truth = ensemble(3 * (m + shift), 0.4 * log_s)
    parts = fq.decompose(model.predict_refits(new), 0, estimator="bma", unbiased=True)
    return parts.epistemic.mean(), fq.divergence(model.predict(new), truth).mean()

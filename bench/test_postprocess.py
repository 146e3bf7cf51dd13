"""Emos at every point of a grid, against SciPy's BFGS with analytic gradients at each point."""

import functools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize, special

import fastuq as fq
from bench.conftest import figure, verdict
from fastuq.conformal import Split, evaluate
from fastuq.postprocess import Emos, couple

GRID, CASES, MEMBERS = (160, 220), 365, 10
RIVAL_POINTS = 60
COLUMNS = ("Emos", "All points, s", "A point, µs", "SciPy, µs", "Ratio", "Bar", "Excess loss")
REFIT_COLUMNS = ("Emos with 20 refits", "All points, s", "In fits", "Bar", "Memory, MB", "Bar")


@functools.lru_cache(maxsize=1)
def history(censored):
    """float32 members and observations, as an archive stores them."""
    rng = np.random.default_rng(0)
    centre = 3 * rng.standard_normal((CASES, *GRID), np.float32)
    sigma = np.exp(0.4 * rng.standard_normal(centre.shape, np.float32))
    obs = centre + sigma * rng.standard_normal(centre.shape, np.float32)
    # Days share their members' noise, shifted along the grid, which is much quicker to draw.
    noise = 0.6 * rng.standard_normal((MEMBERS, GRID[0] + CASES, GRID[1]), np.float32)
    members = np.empty((CASES, MEMBERS, *GRID), np.float32)
    for day in range(CASES):
        members[day] = centre[day] + 0.5 + sigma[day] * noise[:, day : day + GRID[0]]
    if censored:
        np.maximum(members, 0, out=members), np.maximum(obs, 0, out=obs)
    time = {"time": pd.date_range("2021-01-01", periods=CASES)}
    forecast = xr.DataArray(members, time, ("time", "member", "y", "x"))
    return fq.Samples(forecast), xr.DataArray(obs, time, ("time", "y", "x"))


def normal_crps(mu, scale, y):
    """The loss, and its derivatives by the location and the log scale."""
    z = (y - mu) / scale
    slope = 2 * special.ndtr(z) - 1
    by_log_scale = scale * (np.sqrt(2 / np.pi) * np.exp(-z * z / 2) - 1 / np.sqrt(np.pi))
    return (y - mu) * slope + by_log_scale, -slope, by_log_scale


def censored_logistic_crps(mu, scale, y):
    z, bound = (y - mu) / scale, -mu / scale
    dry = special.expit(bound)
    loss = scale * (2 * np.logaddexp(0, z) - z - 1 - np.logaddexp(0, bound) + dry)
    slope = 2 * special.expit(z) - 1
    return loss, dry**2 - slope, loss - scale * (z * slope - bound * dry**2)


def mean_loss(coefficients, crps, location, log_scale, y):
    first, second = coefficients.reshape(2, -1)
    loss, by_location, by_log_scale = crps(first @ location, np.exp(second @ log_scale), y)
    return loss.mean(), np.concatenate([location @ by_location, log_scale @ by_log_scale]) / len(y)


def problems(forecast, obs, crps, seasonal):
    """The arguments of `mean_loss` at the first points of the grid."""
    angle = 2 * np.pi * np.arange(CASES) / 365
    season = [np.sin(angle), np.cos(angle)] if seasonal else []
    for x in range(RIVAL_POINTS):
        members = forecast.values.values[:, :, 0, x].astype(np.float64)
        m, s, ones = members.mean(1), members.std(1, ddof=1), np.ones(CASES)
        log_s = np.log(np.maximum(s, 0.02 * s.mean()))
        y = obs.values[:, 0, x].astype(np.float64)
        yield crps, np.array([ones, m, *season]), np.array([ones, log_s, *season]), y


def scipy_loss(crps, location, log_scale, y):
    start = np.zeros((2, len(location)))
    start[0] = np.linalg.lstsq(location.T, y, rcond=None)[0]
    start[1, 0] = np.log(np.std(y - start[0] @ location))
    arguments = (crps, location, log_scale, y)
    return optimize.minimize(mean_loss, start.ravel(), arguments, "BFGS", jac=True).fun


def build(censored, **options):
    return Emos("logistic", censor=(0, None), **options) if censored else Emos("normal", **options)


@pytest.mark.parametrize("task", ["plain", "seasonal", "refits"])
@pytest.mark.parametrize("censored", [False, True], ids=["normal", "censored"])
def test_emos(alternate, table, censored, task):
    forecast, obs = history(censored)
    name = "censored logistic" if censored else "normal"

    def fit(**options):
        model = build(censored, seasonal=task == "seasonal", **options)
        return model.fit(forecast, obs, dim="time", threads=1)

    if task == "refits":
        tracemalloc.start()
        fit(refits=20)
        memory = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        ours, others = alternate(lambda: fit(refits=20), {"fit": fit}, rounds=2)
        cost = ours / others["fit"]
        row = (
            figure(cost),
            verdict("15", cost <= 15),
            figure(memory),
            verdict("500", memory < 500),
        )
        table(REFIT_COLUMNS, name, figure(ours), *row)
        return

    crps = censored_logistic_crps if censored else normal_crps
    points = list(problems(forecast, obs, crps, task == "seasonal"))
    found = fit().coefficients.values[0, :RIVAL_POINTS]
    by_sum = found[:, [0, 1, 4, 5, 2, 3, 6, 7]] if task == "seasonal" else found
    excess = max(
        mean_loss(own, *point)[0] / scipy_loss(*point) - 1
        for own, point in zip(by_sum, points, strict=True)
    )
    assert excess < 1e-6
    ours, others = alternate(fit, {"scipy": lambda: [scipy_loss(*p) for p in points]}, rounds=3)
    each, rival = 1e6 * ours / np.prod(GRID), 1e6 * others["scipy"] / RIVAL_POINTS
    bar = 50 if censored else 100
    shown = (f"{figure(rival / each)}×", verdict(f"{bar}×", rival / each >= bar), f"{excess:.0e}")
    table(COLUMNS, f"{name}, {task}", figure(ours), figure(each), figure(rival), *shown)


RECIPES = {
    "temperature": ("K", {"family": "normal"}),
    "rain": ("mm", {"family": "logistic", "censor": (0, None), "transform": "sqrt"}),
    "wind": ("m s-1", {"family": "normal", "truncate": (0, None)}),
    "river flow": ("m3 s-1", {"family": "logistic", "censor": (0, None), "transform": "sqrt"}),
}


@pytest.mark.parametrize("variable", RECIPES)
def test_the_default_beside_named_options(alternate, table, variable):
    units, options = RECIPES[variable]
    forecast, obs = history(variable == "rain")
    is_positive = variable in ("wind", "river flow")
    members, obs = (
        (np.exp(array / 4) if is_positive else array).isel(y=slice(40)).assign_attrs(units=units)
        for array in (forecast.values, obs)
    )

    def fit(**named):
        return Emos(**named).fit(fq.Samples(members), obs, dim="time", threads=1)

    ours, others = alternate(fit, {"named": lambda: fit(**options)}, rounds=5)
    cost = ours / others["named"]
    columns = ("Emos()", "All points, s", "In fits with named options", "Bar")
    table(columns, variable, figure(ours), figure(cost), verdict("2", cost <= 2))


STEP_COLUMNS = ("Call", "A point, ns", "In times of", "Ratio", "Bar")


def test_steps_beside_the_crps(alternate, table):
    """Twenty days of 25 members. The models have been fitted on 80 days of them."""
    forecast, obs = history(False)
    members = xr.concat(
        [forecast.values[:80, :, :100] + shift for shift in (0, 0.1, 0.2)], "member"
    )
    past, obs = fq.Samples(members[:, :25].copy()), obs[:80, :100]
    raw, y = fq.Samples(past.values[:20]), obs[:20]
    wet, scale, ends = fq.Samples(raw.values.clip(0)), xr.ones_like(y), (y - 1, y + abs(y))
    rain = fq.Squared(fq.Censored(fq.Logistic(y, scale), 0))
    emos, split = (kind().fit(past, obs, dim="time") for kind in (Emos, Split))
    calls = {
        "`couple`, normal": (lambda: couple(fq.Normal(y, scale), raw, threads=1), 15),
        "`couple`, rain": (lambda: couple(rain, wet, threads=1), 15),
        "`evaluate`": (lambda: evaluate(ends, raw.values[:, 0], alpha=0.1), 3),
        "`evaluate`, as a map": (
            lambda: evaluate(ends, raw.values[:, 0], alpha=0.1, dim="time"),
            None,
        ),
        "`Emos().predict`": (lambda: emos.predict(raw, threads=1), None),
        "`Split().predict`": (lambda: split.predict(raw, threads=1), None),
    }
    others = {name: call for name, (call, _) in calls.items()}
    for call in others.values():
        call()  # Numba compiles.
    crps, times = alternate(lambda: fq.score(raw, y, threads=1), others)
    for name, (_, bar) in calls.items():
        ratio = times[name] / crps
        shown = verdict(f"at most {bar}×", ratio <= bar) if bar else ""
        row = figure(1e9 * times[name] / y.size), "the CRPS of 25 members", f"{figure(ratio)}×"
        table(STEP_COLUMNS, name, *row, shown)


@pytest.mark.parametrize("censored", [False, True], ids=["normal", "censored"])
def test_five_folds(alternate, table, censored):
    forecast, obs = history(censored)
    forecast, obs = fq.Samples(forecast.values[:, :, :40].copy()), obs[:, :40].copy()
    given = {"dim": "time", "threads": 1}
    ours, others = alternate(
        lambda: Emos().cross_predict(forecast, obs, folds=5, **given),
        {"fit": lambda: Emos().fit(forecast, obs, **given)},
        rounds=3,
    )
    name, ratio = (
        f"`cross_predict`, five folds, {'rain' if censored else 'normal'}",
        ours / others["fit"],
    )
    row = figure(1e9 * ours / obs.size), "one fit", f"{figure(ratio)}×"
    table(STEP_COLUMNS, name, *row, verdict("at most 5×", ratio <= 5))

"""Real ensembles: the first half of the complete rows calibrates, and the second half tests."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq.conformal import Adaptive, EpicScore, Split, evaluate
from tests.conformal.cases import inside
from tests.conformal.test_defaults import in_batches


def halves(data_dir, name):
    table = pd.read_csv(data_dir / "stations" / name, dtype={"date": str})
    columns = list(table.filter(regex=r"^(forc\.|P)\d+$"))
    table = table.dropna(subset=["obs", *columns])
    time = {"time": pd.to_datetime(table.date).to_numpy()}
    members = xr.DataArray(table[columns].to_numpy(), time, ("time", "member"))
    half = len(table) // 2
    return members[:half], members[half:], xr.DataArray(table.obs.to_numpy(), time, "time")


def verified(calibrator, past, new, obs):
    intervals = calibrator.fit(fq.Samples(past), obs, dim="time").predict(fq.Samples(new))
    metrics = evaluate(intervals, obs, alpha=0.1)
    return float(metrics.interval_score), float(metrics.coverage)


@pytest.mark.parametrize(("name", "bar"), [("Magdeburg.csv", 6.45), ("rain.csv", 7.2)])
def test_the_default_epicscore(data_dir, name, bar):
    data = halves(data_dir, name)
    score, coverage = np.median([verified(EpicScore(seed=s), *data) for s in range(20)], axis=0)
    print(f"{name}: interval score {score:.3f}, coverage {coverage:.3f}")
    assert score <= bar
    assert coverage >= 0.88


@pytest.mark.parametrize(
    ("name", "score", "expected"),
    [
        ("Magdeburg.csv", "cqr", (6.418, 0.907)),
        ("rain.csv", "absolute", (12.481, 0.922)),
        ("rain.csv", "cqr", (8.022, 0.929)),
    ],
)
def test_split_matches_an_independent_implementation(data_dir, name, score, expected):
    assert verified(Split(score, bounds=None), *halves(data_dir, name)) == pytest.approx(
        expected, abs=1e-3
    )


def test_split_agrees_with_exact_arithmetic_up_to_ties(data_dir):
    """Values are in tenths of a degree, so 500 times the error of the mean is a whole number."""
    past, new, obs = halves(data_dir, "Magdeburg.csv")
    sums = np.rint(10 * np.concatenate([past, new])).sum(axis=1)
    errors = np.abs(sums - 50 * np.rint(10 * obs.values))
    threshold = np.sort(errors[: len(past)])[-(-9 * (len(past) + 1) // 10) - 1]
    below, tied = ((op(errors[len(past) :], threshold)).mean() for op in (np.less, np.equal))
    assert tied > 0
    assert below <= verified(Split("absolute"), past, new, obs)[1] <= below + tied + 1e-12


def test_adaptive_updated_daily(data_dir):
    past, new, obs = halves(data_dir, "Magdeburg.csv")
    y, covered = obs.values[len(past) :], []
    calibrator = Adaptive().fit(fq.Samples(past.values), obs.values[: len(past)], dim=0)
    for day, members in enumerate(new.values):
        issued = calibrator.predict(fq.Samples(members))
        calibrator.update(issued, y[day], case=day)
        covered.append(issued.lower <= y[day] <= issued.upper)
    print(f"Adaptive: coverage {np.mean(covered):.4f}")
    assert 0.89 <= np.mean(covered) <= 0.91


def real_case(data_dir, name):
    """The past and the new members, the observations, and the keywords of `fit`."""
    if name.endswith(".csv") and name != "srft.csv":
        return *halves(data_dir, name), {"dim": "time"}
    if name == "srft.csv":
        table = pd.read_csv(data_dir / "stations" / name).drop_duplicates(["date", "station"])
        data = table.set_index(["date", "station"]).to_xarray()
        members, obs = data[list(table.columns[:8])].to_dataarray("member"), data.observation
        keywords = {"dim": "date", "pool": "station"}
    elif name == "meps_stations.nc":
        data = xr.load_dataset(data_dir / "stations" / name)
        members, obs = data.wind, data.wind_obs
        keywords = {"dim": "start", "pool": ("lead_hour", "station")}
    else:
        members, obs = (
            fq.open_forecast(str(data_dir / "glofas" / f"*{kind}_{name}.nc")).dis24.load()
            for kind in ("reforecast", "reanalysis")
        )
        keywords = {"dim": "time"}
    dim, half = keywords["dim"], members.sizes[keywords["dim"]] // 2
    return members[{dim: slice(half)}], members[{dim: slice(half, None)}], obs, keywords


SHARES = {"rain.csv": 0.6, "Magdeburg.csv": 1, "meps_stations.nc": 0.9, "srft.csv": 1}


@pytest.mark.parametrize("name", [*SHARES, "G0518", "G0554", "G0565"])
def test_the_defaults_cover_the_least_certain_cases(data_dir, name):
    """Those are the tenth with most spread in each calibration. The score is beside one width's."""
    past, new, obs, keywords = real_case(data_dir, name)
    found = []
    for calibrator in (Split("absolute", bounds=None), Split(), EpicScore(), Adaptive()):
        intervals = calibrator.fit(fq.Samples(past), obs, **keywords).predict(fq.Samples(new))
        cases = evaluate(intervals, obs, dim=())
        spread = new.std(fq.Samples(new).dim).where(cases.coverage.notnull())
        high = spread >= spread.quantile(0.9, [*calibrator.dims, *calibrator.pool])
        means = cases.interval_score.mean(), cases.coverage.where(high).mean()
        found.append([*map(float, means), float(cases.coverage.mean())])
        if calibrator.bounds and name not in ("Magdeburg.csv", "srft.csv"):
            assert intervals.lower.min() >= 0
    scores, high, overall = np.transpose(found)
    print(name, "shares", (scores / scores[0]).round(2), "high", high.round(2), overall.round(2))
    assert (scores[1:] <= SHARES.get(name, 0.85) * scores[0]).all()
    assert (high[1:] >= 0.83).all()


@pytest.mark.parametrize("score", ["auto", "absolute", "cqr", "normalized"])
def test_rain_updated_in_batches_of_any_size(data_dir, score):
    past, new, obs = (each.values for each in halves(data_dir, "rain.csv"))
    y, scores = obs[len(past) :], {}
    for size in (1, 30, 90, 365):
        calibrator = Adaptive(score).fit(fq.Samples(past), obs[: len(past)], dim=0)
        intervals = in_batches(calibrator, new, y, size)
        covered, scores[size] = (
            inside(intervals, y),
            evaluate(intervals, y, alpha=0.1).interval_score,
        )
        shares = [covered.mean(where=new.mean(axis=1) > least) for least in (-1, 5, 10)]
        print(f"{score}, {size}: {scores[size]:.2f}; all, > 5 mm, > 10 mm:", np.round(shares, 2))
        assert min(part.mean() for part in np.array_split(covered, 5)) >= 0.85
        assert score != "auto" or shares[1] >= 0.85
    assert max(scores.values()) <= 1.05 * scores[1]


@pytest.mark.parametrize("years", [(2008, 2011), (2009, 2011), (2010, 2011), (2011, 2013)])
def test_rain_from_a_fitted_distribution(data_dir, years):
    """Emos is fitted up to the first year, and calibrated up to the second."""
    *members, obs = halves(data_dir, "rain.csv")
    members = xr.concat(members, "time")
    part = np.searchsorted(years, members.time.dt.year)
    first, second, new = (fq.Samples(members[part == number]) for number in range(3))
    emos = fq.postprocess.Emos().fit(first, obs, dim="time")
    intervals = Split().fit(emos.predict(second), obs, dim="time").predict(emos.predict(new))
    assert intervals.lower.min() == 0
    assert evaluate(intervals.where(new.values.mean("member") > 5), obs).coverage >= 0.85

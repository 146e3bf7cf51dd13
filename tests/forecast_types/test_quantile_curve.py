"""The one curve behind the quantiles, probabilities, PIT and coupled members of `Quantiles`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import interpolate, stats

import fastuq as fq
from fastuq._cli import main

LEVELS = [0.1, 0.5, 0.9]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-12)


def labelled(values, **attrs):
    return xr.DataArray(values, {"quantile": LEVELS}, "quantile", "x", attrs)


def test_against_scipy_with_crossed_and_missing_quantiles():
    rng = np.random.default_rng(0)
    levels = np.array([0.5, 0.05, 0.9, 0.25, 0.7])
    values = rng.normal(size=(200, 5))
    values[:, 2:][rng.random((200, 3)) < 0.3] = np.nan
    asked, limits = np.linspace(0, 1, 21), np.linspace(-4, 4, 17)
    forecast = fq.Quantiles(values, levels=levels, lower=-np.inf)
    quantiles = fq.quantile(forecast, asked)
    above, below = (fq.probability(forecast, **{side: list(limits)}) for side in ("above", "below"))
    for point, row in enumerate(values):
        x, p = np.sort(row[~np.isnan(row)]), np.sort(levels[~np.isnan(row)])
        close(quantiles[:, point], interpolate.make_interp_spline(p, x, k=1)(asked))
        close(below[:, point], interpolate.make_interp_spline(x, p, k=1)(limits).clip(0, 1))
    close(above, 1 - below)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_chances_above_the_quantiles_are_their_own(dtype):
    forecast = fq.Quantiles(labelled(np.array([-1.1, 0.1, 2.3], dtype)))
    found = fq.probability(forecast, above=[-np.inf, -1.1, 0.1, 2.3, np.inf])
    np.testing.assert_array_equal(found, (1 - np.array([0, *LEVELS, 1])).astype(dtype))


def test_true_quantiles_have_a_flat_pit():
    rng, levels = np.random.default_rng(0), np.arange(1, 10) / 10
    truth = stats.gumbel_r(rng.normal(size=(40_000, 1)), 2)
    forecast = fq.Quantiles(truth.ppf(levels), levels=levels)
    pit = fq.diagnostics.pit_histogram(forecast, truth.rvs(random_state=rng)[:, 0])
    assert abs(pit - 0.1).max() < 0.005


@pytest.mark.parametrize(
    ("values", "wet", "ends"),
    [
        ([0, 0, 0], 0, [0, 0]),
        ([0, 0, 4], 0.5, [0, 5]),
        ([0, 1, 4], 0.9, [0, 4.75]),
        ([0.1, 2.1, 4.1], 0.92, [0, 4.6]),
        ([-2e-5, 1, 5], 0.9 - 0.4 * 2e-5 / (1 + 2e-5), [-2e-5, 6]),
        ([-1, 1, 5], 0.7, [-1.5, 6]),
    ],
)
@pytest.mark.parametrize("attrs", [{}, {"units": "mm"}])
def test_no_tail_makes_negative_rain(values, wet, ends, attrs):
    forecast = fq.Quantiles(labelled(np.array(values, float), **attrs))
    close(fq.probability(forecast, above=0), wet)
    close(fq.quantile(forecast, [0, 1]), ends)
    assert min(values) < 0 or fq.probability(forecast, below=0) == 0


def test_a_dry_day_shares_its_pit():
    pit = fq.diagnostics.pit_histogram(fq.Quantiles([0.0, 0, 4], levels=LEVELS), 0.0)
    close(pit, [0.2] * 5 + [0] * 5)


def test_the_quantity_sets_the_bounds():
    frost, cloud = labelled([0.1, 2.1, 4.1], units="degC"), labelled([20.0, 60, 98], units="%")
    close(fq.probability(fq.Quantiles(frost), below=0), 0.08)
    close(fq.probability(fq.Quantiles(frost, lower=0), below=0), 0)
    close(fq.quantile(fq.Quantiles(cloud), [0, 1]), [10, 100])
    both = fq.quantile(fq.Quantiles(xr.Dataset({"t": frost, "c": cloud}).chunk()), [0, 1])
    close([both.t, both.c], [[-0.4, 4.6], [10, 100]])
    with pytest.raises(TypeError, match="one number"):
        fq.Quantiles(frost, lower="0")


def test_coupled_members_lie_on_the_curve():
    forecast = fq.Quantiles([[-1.0, 0, 2]], levels=LEVELS)
    members = fq.postprocess.couple(forecast, fq.Samples([np.arange(10.0)[::-1]])).values
    at = (np.arange(10)[::-1] + 0.5) / 10
    close(members, [np.interp(at, [0, *LEVELS, 1], [-1.25, -1, 0, 2, 2.5])])


def test_too_few_and_invalid_quantiles():
    nan = np.nan
    forecast = fq.Quantiles([[nan, -2, nan], [nan, nan, nan], [-3, -2, nan]], levels=LEVELS)
    close(fq.quantile(forecast, [0, 0.5, 0.9]).T, [[nan, -2, nan], [nan] * 3, [-3.25, -2, -1]])
    chances = fq.probability(forecast, above=[-2.5, -2, -1]).T
    close(chances, [[nan, 0.5, nan], [nan] * 3, [0.7, 0.5, 0.1]])
    with pytest.warns(RuntimeWarning, match="1 invalid"):
        assert np.isnan(fq.probability(fq.Quantiles([0, 1, np.inf], levels=LEVELS), above=0))
    close(
        fq.probability(fq.Quantiles(np.ones((2, 3)), levels=LEVELS), above=np.r_[nan, 0]), [nan, 1]
    )
    one = fq.Quantiles([[2.0]] * 10, levels=[0.8])
    close(fq.quantile(one, 0.8), 2)
    close(fq.diagnostics.pit_histogram(one, [1.0] * 8 + [3.0] * 2), 0.1)
    for call in (lambda: fq.quantile(one, 0.5), lambda: fq.probability(one, above=1)):
        with pytest.raises(ValueError, match="two levels"):
            call()


def test_conformal_bands_end_at_the_outer_quantiles():
    rng = np.random.default_rng(0)
    values, obs = np.sort(rng.normal(size=(99, 3))), rng.normal(size=99)
    forecasts = fq.Quantiles(values, levels=LEVELS), fq.Band(values[:, 0], values[:, 2])
    close(*(fq.conformal.Split("cqr").fit(each, obs, dim=0).predict(each) for each in forecasts))


def test_the_command_scores_the_curve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    obs = xr.DataArray([0.0, 3.0], {"time": pd.date_range("2024-01-01", periods=2)}, name="x")
    (labelled([0.0, 1, 4]) + 0 * obs).to_netcdf("f.nc"), obs.to_netcdf("o.nc")
    line = "verify f.nc --obs o.nc --metric brier --threshold 0 -o r.nc"
    assert main(line.split()) == 0
    close(xr.load_dataset("r.nc").brier, (0.9**2 + 0.1**2) / 2)


def test_real_rain_is_never_negative(data_dir):
    members = pd.read_csv(data_dir / "stations" / "rain.csv").filter(regex=r"^P\d+$").to_numpy()
    forecast = fq.Quantiles(np.quantile(members, LEVELS, axis=1).T, levels=LEVELS)
    assert fq.postprocess.couple(forecast, fq.Samples(members)).values.min() == 0

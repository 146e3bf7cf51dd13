"""The command line reaches every rule and forecast type, and gives the textbook values."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from tests.commands import made
from tests.commands.made import assert_close, read

SMALL = "--memory 12kB --threads 2"


def gaussian(gamma):
    return lambda gap: 1 - np.exp(-(gap**2) / gamma**2)


def normal_distance(mean, sd):
    """E|X| for a normal X."""
    return xr.apply_ufunc(lambda m, s: stats.foldnorm.mean(abs(m) / s, scale=s), mean, sd)


def assert_parts(found, expected, prefix=""):
    for name, values in expected.items():
        assert_close(found[prefix + name], values)


def test_real_seasonal_forecasts(fastuq, data_dir):
    nmme = data_dir / "nmme"
    fastuq(f"decompose {nmme}/CCSM4.PRCP.nc {nmme}/CanSIPSIC3.PRCP.nc --dim model -o u.nc")
    found = read("u.nc")
    for name, mean in {"aleatoric": 93.441, "epistemic": 84.685, "total": 178.126}.items():
        assert found[name].shape == (30, 1, 36, 41)
        assert found[name].astype(float).mean() == pytest.approx(mean, abs=5e-4)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--no-fair", {"fair": False}),
        ("--rule energy --beta 0.5", {"kernel": lambda gap: abs(gap) ** 0.5}),
        ("--rule gaussian --gamma 3", {"kernel": gaussian(3)}),
    ],
)
def test_score_rules(fastuq, pair, flags, options):
    summary = fastuq(f"score f.nc --obs o.nc -o s.nc {SMALL} {flags}")
    assert summary["regions_done"] > 3
    assert_close(read("s.nc").score, made.score(*pair, **options))


def test_fair_blend_and_thresholds(fastuq, pair):
    fastuq("score f.nc --obs o.nc -o s.nc --fair 0.25 --threshold-lower 279 --threshold-upper 282")
    x, y = (each.clip(279, 282) for each in pair)
    assert_close(read("s.nc").score, 0.25 * made.score(x, y) + 0.75 * made.score(x, y, fair=False))


def test_member_weights(fastuq, pair):
    fastuq("score f.nc --obs o.nc -o s.nc --no-fair --member-weights 2,1,1,0,1")
    repeated = pair[0].isel(number=[0, 0, 1, 2, 4]).drop_vars("number")
    assert_close(read("s.nc").score, made.score(repeated, pair[1], fair=False))


def test_several_rules_and_variables_are_prefixed(fastuq, pair):
    x, y = pair
    xr.Dataset({"a": x, "b": (2 * x).isel(lat=0, drop=True)}).to_netcdf("two.nc")
    xr.Dataset({"b": (2 * y).isel(lat=0, drop=True), "a": y}).to_netcdf("obs.nc")
    fastuq(
        f"score two.nc --obs obs.nc --rule crps --rule squared_error --no-fair -o s.zarr {SMALL}"
    )
    found = read("s.zarr")
    assert len(found) == 4
    assert_close(found.a_squared_error_score, (x.mean("number") - y) ** 2)
    assert_close(found.b_crps_score, 2 * made.score(x, y, fair=False).isel(lat=0))


def test_gamma_sweep_and_field(fastuq, pair):
    x, y = pair
    fastuq(f"score f.nc --obs o.nc --rule gaussian,crps --gamma 1 4 -o sweep.nc {SMALL}")
    gamma = xr.DataArray([1.0, 4.0], {"gamma": [1.0, 4.0]})
    assert_close(read("sweep.nc").gaussian_score, made.score(x, y, gaussian(gamma)))
    width = 1 + x.lat / 20
    xr.Dataset({"t2m": x, "width": width.drop_attrs(deep=False) + 0 * x.lon}).to_netcdf("g.nc")
    fastuq(f"score g.nc --obs o.nc --rule gaussian --gamma width -o field.nc {SMALL}")
    assert_close(read("field.nc").score, made.score(x, y, gaussian(width)))


def test_one_median_serves_every_region(fastuq, pair):
    x, y = pair
    fastuq(f"score f.nc --obs o.nc --rule gaussian -o small.nc {SMALL}")
    fastuq("score f.nc --obs o.nc --rule gaussian -o whole.nc")
    found = read("small.nc").score
    gaps = np.abs(np.subtract.outer(y.values.ravel(), y.values.ravel()))
    assert found.gamma == read("whole.nc").score.gamma
    assert found.gamma == pytest.approx(np.median(gaps[gaps > 0]), rel=0.05)
    assert_close(found, made.score(x, y, gaussian(found.gamma)))


def test_vectors(fastuq):
    x = xr.Dataset({"u": made.ensemble(1), "v": made.ensemble(2)})
    y = xr.Dataset({"u": made.observations(3), "v": made.observations(4)})
    x.to_netcdf("f.nc"), y.to_netcdf("o.nc")
    start = "score f.nc --obs o.nc --memory 30kB --overwrite -o s.nc"
    fastuq(f"{start} --vector-vars u v --rule energy")
    norm = lambda dim: lambda gap: np.sqrt((gap**2).sum(dim))  # noqa: E731
    assert_close(read("s.nc").score, made.score(x.to_array(), y.to_array(), norm("variable")))
    fastuq(f"{start} --var u --vector-dims lat lon --rule energy")
    assert_close(read("s.nc").score, made.score(x.u, y.u, norm(["lat", "lon"])))
    fastuq(f"{start} --var u --vector-dims lon --marginal")
    assert_close(read("s.nc").score, made.score(x.u, y.u).sum("lon"))
    fastuq(f"{start} --vector-vars u v --rule variogram --variogram-p 1 --no-fair")
    gap = abs(x.u - x.v).mean("number") - abs(y.u - y.v)
    assert_close(read("s.nc").score, 2 * gap**2)


def test_each_file_is_a_model_whatever_its_layout(fastuq):
    a, b = made.ensemble(1), made.ensemble(2, members=3) + 1
    a.to_netcdf("a.nc")
    other = b.assign_coords(lon=(b.lon + 180) % 360 - 180).sortby(["lon", "lat"])
    other = other.rename(number="realization", lat="latitude").rename("tas").assign_attrs(units="K")
    other.transpose("realization", "lon", ...).to_netcdf("b.nc")
    fastuq(f"decompose a.nc b.nc --dim model --weights 3,1 -o u.nc {SMALL}")
    assert_parts(read("u.nc"), made.decomposition([a, b], [3, 1]))


def test_models_of_several_files(fastuq):
    models = {"a": made.ensemble(1), "b": made.ensemble(2, members=3)}
    for name, x in models.items():
        x[:3].to_netcdf(f"{name}1.nc"), x[3:].to_netcdf(f"{name}2.nc")
    fastuq(f"decompose --model a=a?.nc --model b=b?.nc --estimator bma -o bma.nc {SMALL}")
    fastuq("decompose --model a=a?.nc --model b=b?.nc --unbiased -o unbiased.nc")
    epistemic = made.decomposition(list(models.values()))["epistemic"]
    assert_close(read("bma.nc").epistemic, epistemic / 2)
    assert_close(read("unbiased.nc").epistemic, epistemic * 2)


def test_models_along_a_dimension_with_weights_in_the_file(fastuq):
    x = made.ensemble(centre=["a", "b", "c"])
    data = xr.Dataset({"t2m": x, "skill": ("centre", [1.0, 2.0, 5.0])})
    data.isel(time=slice(4)).to_netcdf("f1.nc"), data.isel(time=slice(4, 8)).to_netcdf("f2.nc")
    fastuq("decompose f?.nc --dim centre --weights 1,2,5 -o joined.nc --memory 30kB")
    data.to_netcdf("whole.nc")
    fastuq("decompose whole.nc --dim centre --weights skill -o u.nc --memory 30kB")
    expected = made.decomposition([x.sel(centre=c, drop=True) for c in "abc"], [1, 2, 5])
    assert_parts(read("u.nc"), expected)
    assert_parts(read("joined.nc"), expected)


@pytest.fixture
def nets(fastuq):
    mu = made.field(1, net=[0, 1, 2])
    sigma = abs(made.field(2, net=[0, 1, 2]) - 280) + 0.5
    xr.Dataset({"m": mu, "s": sigma}).to_netcdf("nets.nc")
    return mu, sigma


def test_normal_ensemble(fastuq, nets):
    mu, sigma = nets
    fastuq("decompose nets.nc --mu m --sigma s --dim net --rule crps,log,squared_error -o u.nc")
    found = read("u.nc")
    assert_close(found.crps_aleatoric, sigma.mean("net") / np.sqrt(np.pi))
    assert_close(found.log_aleatoric, np.log(2 * np.pi * np.e * sigma**2).mean("net") / 2)
    assert_close(found.squared_error_epistemic, 2 * mu.var("net"))


def test_normal_mixture(fastuq, nets, pair):
    mu, sigma = nets
    fastuq(
        f"score nets.nc --mu m --sigma s --mixture-dim net --obs o.nc --rule log -o s.nc {SMALL}"
    )
    density = xr.apply_ufunc(stats.norm.pdf, pair[1], mu, sigma).mean("net")
    assert_close(read("s.nc").score, -np.log(density))


def test_a_normal_model_beside_an_ensemble(fastuq, nets, pair):
    mu, sigma = (each.isel(net=0, drop=True) for each in nets)
    xr.Dataset({"mu": mu, "sigma": sigma}).to_netcdf("normal.nc")
    fastuq(f"decompose f.nc normal.nc -o u.nc {SMALL}")
    x = pair[0]
    apart = normal_distance(x - mu, sigma).mean("number")
    assert_close(read("u.nc").epistemic, (apart - made.entropy(x) - sigma / np.sqrt(np.pi)) / 2)


def test_evidential(fastuq):
    mu = made.field(1)
    nu, alpha, beta = (abs(made.field(seed) - 280).drop_attrs(deep=False) + 2 for seed in (2, 3, 4))
    xr.Dataset({"g": mu, "v": nu, "a": alpha, "b": beta}).to_netcdf("e.nc")
    fastuq(f"decompose e.nc --evidential g v a b --rule squared_error -o u.nc {SMALL}")
    assert_close(read("u.nc").aleatoric, beta / (alpha - 1))
    assert_close(read("u.nc").epistemic, 2 * beta / (alpha - 1) / nu)


@pytest.fixture
def runs(fastuq):
    x = made.ensemble(days=5, step=pd.to_timedelta([1, 2, 3], "D"))
    x.to_netcdf("runs.nc")
    return x


def test_lagged_starts(fastuq, runs):
    fastuq("decompose runs.nc --lagged 2 -o u.nc --memory 40kB")
    new = runs.isel(time=slice(1, None), step=[0, 1])
    old = new.copy(data=runs.isel(time=slice(-1), step=[1, 2]).values)
    found = read("u.nc")
    assert_parts(found.isel(step=[0, 1]), made.decomposition([new, old]))
    assert found.epistemic.isel(step=2).isnull().all()
    assert "valid time" in fastuq.error("decompose runs.nc --dim time -o wrong.nc")
    assert "lead times" in fastuq.error("decompose runs.nc --lagged 2 --select step=0:24 -o w.nc")


def test_observations_meet_the_valid_time_and_the_grid(fastuq, runs):
    y = made.observations(days=7)
    turned = y.assign_coords(lon=((y.lon + 180) % 360 - 180).astype("f4")).sortby(["lon", "lat"])
    turned.transpose("lon", ...).assign_attrs(units="kelvin").to_netcdf("o.nc")
    summary = fastuq(f"score runs.nc --obs o.nc -o s.nc {SMALL}")
    valid = y.reindex(time=pd.date_range("2024-01-01", periods=9)).rename(time="valid")
    expected = made.score(runs, valid.sel(valid=runs.time + runs.step))
    assert_close(
        read("s.nc").score, expected.where(valid.sel(valid=runs.time + runs.step).notnull())
    )
    assert summary["undefined"] == 24
    (warning,) = summary["warnings"]
    assert "2024-01-08" in warning


def test_models_are_scored_side_by_side(fastuq, pair):
    (pair[0] + 1).assign_attrs(units="K").to_netcdf("g.nc")
    fastuq("score --model f=f.nc --model g=g.nc --obs o.nc -o s.zarr --memory 20kB")
    assert_close(read("s.zarr").score.sel(model="g"), made.score(pair[0] + 1, pair[1]))


def test_runs_of_different_starts_keep_only_their_valid_time(fastuq, runs):
    a, b = runs.isel(time=1, step=0), runs.isel(time=0, step=1)
    a.to_netcdf("a.nc"), b.to_netcdf("b.nc")
    fastuq("decompose a.nc b.nc -o u.nc --memory 6kB")
    found = read("u.nc")
    assert found.valid_time == np.datetime64("2024-01-03")
    assert "step" not in found.coords
    assert_parts(found, made.decomposition([x.reset_coords(drop=True) for x in (a, b)]))


def test_a_region_whose_weights_are_all_zero_is_nan(fastuq):
    x = made.ensemble(model=[0, 1])
    skill = xr.ones_like(x.isel(number=0, drop=True)).where(x.time > x.time[2], 0)
    xr.Dataset({"t2m": x, "skill": skill}).to_netcdf("f.nc")
    assert fastuq("decompose f.nc --weights skill -o u.nc --memory 12kB")["undefined"] == 3 * 24

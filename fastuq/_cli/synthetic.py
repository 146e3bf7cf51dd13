"""Made-up temperature forecasts for the demo, with uncertainty whose sources are known."""

import numpy as np
import xarray as xr

MODELS = ("A", "B", "C", "D")
MEMBERS = 10
DAYS = 180
LATITUDES = np.arange(35.0, 70.1, 0.75)
LONGITUDES = np.arange(-30.0, 35.1, 0.75)


def make_forecast(seed: int = 0) -> tuple[xr.DataArray, xr.DataArray]:
    """A multi-model ensemble and its observations.

    Members scatter most along a storm track, which is aleatoric uncertainty. Models disagree over
    a mountain range and near the ice edge, which is epistemic. As in real ensembles, the members
    scatter less than the observations do.
    """
    rng = np.random.default_rng(seed)
    lon, lat = np.meshgrid(LONGITUDES, LATITUDES)
    storms = _bump((lat - 55 - 0.16 * lon - 2 * np.sin(lon / 9)) / 4.5) * _bump((lon + 8) / 28)
    mountains = _bump((lat - 44 - 3 * np.cos((lon - 14) / 8)) / 2) * _bump((lon - 14) / 10)
    ice = _bump((lat - 70) / 3.5) * _bump((lon + 26) / 12)
    spread = 0.5 + 1.7 * storms
    disagreement = 0.4 + 1.3 * mountains + 1.1 * ice

    season = -5 * np.cos(2 * np.pi * np.arange(DAYS) / 365)[:, None, None]
    weather = 286 - 0.55 * (lat - 45) - 7 * mountains + season + 2 * _patterns(rng, (DAYS,), 4)
    observed = weather + np.hypot(1.7 * spread, disagreement) * _patterns(rng, (DAYS,), 0)
    biases = np.linspace(-1, 1, len(MODELS))[:, None, None, None]
    means = weather + disagreement * (biases + 0.6 * _patterns(rng, (len(MODELS), DAYS), 0))
    members = rng.standard_normal((len(MODELS), MEMBERS, *weather.shape), np.float32)
    members *= spread.astype(np.float32)
    members += means[:, None].astype(np.float32)
    return _labelled(members), _labelled(observed.astype(np.float32))


def _bump(distance: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * distance**2)


def _patterns(rng: np.random.Generator, shape: tuple[int, ...], days: float) -> np.ndarray:
    """Smooth random maps of unit variance, which persist for about `days` along the last axis."""
    from scipy.ndimage import gaussian_filter

    noise = rng.standard_normal((*shape, LATITUDES.size, LONGITUDES.size), np.float32)
    smooth = gaussian_filter(noise, (days / 2, 1.5, 2.5), mode="wrap", axes=(-3, -2, -1))
    return smooth / smooth.std()


def _labelled(values: np.ndarray) -> xr.DataArray:
    times = np.datetime64("2001-01-01", "ns") + np.arange(DAYS) * np.timedelta64(1, "D")
    coords = [
        ("model", list(MODELS), {"long_name": "synthetic model"}),
        ("member", np.arange(MEMBERS), {"standard_name": "realization"}),
        ("time", times, {"standard_name": "time"}),
        ("latitude", LATITUDES, {"standard_name": "latitude", "units": "degrees_north"}),
        ("longitude", LONGITUDES, {"standard_name": "longitude", "units": "degrees_east"}),
    ]
    attrs = {"long_name": "synthetic 2 m temperature", "units": "K"}
    return xr.DataArray(values, coords[-values.ndim :], name="t2m", attrs=attrs)

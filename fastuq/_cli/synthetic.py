"""Made-up forecasts for the demo and the tutorials, with faults whose sources are known."""

import numpy as np
import pandas as pd
import xarray as xr

MODELS = ("A", "B", "C", "D")
MEMBERS = 10
DAYS = 180
LATITUDES = np.arange(35.0, 70.1, 0.75)
LONGITUDES = np.arange(-30.0, 35.1, 0.75)
_SYSTEM_STARTS = 120
# The name, the position, and how much wetter it is than the model knows.
_STATIONS = (
    ("Bergen", 60.4, 5.3, 1.5),
    ("Bordeaux", 44.8, -0.6, 1.1),
    ("Dublin", 53.3, -6.3, 1.1),
    ("Glasgow", 55.9, -4.3, 1.3),
    ("Hamburg", 53.6, 10.0, 1.0),
    ("Madrid", 40.4, -3.7, 0.7),
    ("Milan", 45.5, 9.2, 1.2),
    ("Paris", 48.9, 2.4, 0.9),
    ("Stockholm", 59.3, 18.1, 0.8),
    ("Vienna", 48.2, 16.4, 0.9),
)


def make_forecast(seed: int = 0) -> tuple[xr.DataArray, xr.DataArray]:
    """A multi-model ensemble and its observations.

    Members scatter most along a storm track, which is aleatoric uncertainty. Models disagree over
    a mountain range and near the ice edge, which is epistemic. As in real ensembles, the members
    scatter less than the observations do, and each model has a bias.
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
    biases = np.linspace(0.2, 2.2, len(MODELS))[:, None, None, None]
    means = weather + disagreement * (biases + 0.6 * _patterns(rng, (len(MODELS), DAYS), 0))
    members = rng.standard_normal((len(MODELS), MEMBERS, *weather.shape), np.float32)
    members *= spread.astype(np.float32)
    members += means[:, None].astype(np.float32)
    return _labelled(members), _labelled(observed.astype(np.float32))


def make_systems(obs: xr.DataArray, seed: int = 1) -> dict[str, xr.DataArray]:
    """Two systems' forecasts of `obs`, a start each day and five leads, on a coarser grid.

    The new one's errors grow more slowly, so it wins at longer leads. But it is too warm in the
    north, where it loses at short ones.
    """
    rng = np.random.default_rng(seed)
    leads = xr.DataArray(np.arange(1, 6) * np.timedelta64(24, "h"), dims="step").astype("m8[ns]")
    starts = obs.time[:_SYSTEM_STARTS]
    coarse = obs.isel(latitude=slice(None, None, 3), longitude=slice(None, None, 3))
    truth = coarse.rename(time="valid_time").sel(valid_time=starts + leads).drop_vars("valid_time")
    truth = truth.assign_coords(
        step=leads, time=starts.assign_attrs(standard_name="forecast_reference_time")
    )
    days = xr.DataArray(np.arange(1, 6), dims="step")
    warmth = {"old": 0, "new": 0.9 * (truth.latitude > 55)}

    def weather_error() -> xr.DataArray:
        maps = _patterns(rng, (leads.size, starts.size), 3)[..., ::3, ::3]
        return xr.DataArray(maps, dims=("step", "time", "latitude", "longitude"))

    shared, systems = weather_error(), {}
    for name, size in (("old", 0.55 + 0.45 * days), ("new", 0.7 + 0.3 * days)):
        draws = rng.standard_normal((*truth.shape, 8), np.float32)
        scatter = xr.DataArray(draws, dims=(*truth.dims, "member"))
        members = (
            truth + warmth[name] + size * (0.8 * shared + 0.6 * weather_error() + 0.8 * scatter)
        )
        members = members.transpose("time", "step", "member", ...).astype(np.float32)
        systems[name] = members.rename(obs.name).assign_attrs(obs.attrs)
    return systems


def make_rain(seed: int = 2) -> pd.DataFrame:
    """Three years of daily rain at stations, in mm: a row for each day and station.

    Like real ensembles, the members drizzle on dry days, scatter too little, and miss a part of
    the rain at the wetter stations.
    """
    rng = np.random.default_rng(seed)
    days = pd.date_range("2001-01-01", "2003-12-31")
    names, latitudes, longitudes, wetness = map(np.array, zip(*_STATIONS, strict=True))
    shape = days.size, names.size
    # On the scale of square roots, where rain is close to a censored logistic distribution.
    signal = 0.2 + 1.1 * (
        0.7 * rng.standard_normal((days.size, 1)) + 0.7 * rng.standard_normal(shape)
    )
    doubt = np.exp(rng.normal(-1.1, 0.3, shape) + 0.2 * signal)
    observed = np.maximum(wetness * signal - 0.3 + doubt * rng.logistic(size=shape), 0) ** 2
    scatter = 0.5 * doubt[..., None] * rng.logistic(size=(*shape, MEMBERS))
    members = np.maximum(signal[..., None] + 0.3 + scatter, 0) ** 2
    places = {"station": names, "latitude": latitudes, "longitude": longitudes}
    return pd.DataFrame(
        {
            "date": days.repeat(names.size),
            **{name: np.tile(values, days.size) for name, values in places.items()},
            "obs (mm)": observed.ravel().round(1),
            **{
                f"rain_member_{k + 1} (mm)": members[..., k].ravel().round(2)
                for k in range(MEMBERS)
            },
        }
    )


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

"""A perfect forecast and its observations, each written down in a random one of many ways.

Every value follows from its own valid time, window, level and place, and no two are equal. So any
wrong pairing has a score above 0.
"""

import contextlib
import io
import itertools
import json
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xarray as xr

import fastuq as fq
from fastuq._cli import main
from tests.pairing.builders import START, hours

HOUR = np.timedelta64(1, "h")
LATITUDES, LONGITUDES = np.array([50.0, 51, 52]), np.array([-2.0, -1, 0, 1])
SITES = {"lat": [50.0, 51, 52, 50], "lon": [-2.0, 1, -1, 0], "wmo_id": [3005, 3772, 6260, 3100]}
ALIASES = {
    "member": ("member", "number", "realization"),
    "start": ("time", "init_time", "forecast_reference_time"),
    "step": ("step", "lead_time", "prediction_timedelta", "forecast_period"),
    "time": ("time", "valid_time", "date"),
    "level": ("level", "isobaricInhPa", "plev"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "longitude"),
    "site": ("station", "site", "spot_index", "ipoint"),
}
INDEXES = {"step": "n", "start": "run", "time": "record", "level": "k", "lat": "y", "lon": "x"}
WINDOWS = {
    "from the start": lambda end: end,
    "buckets": lambda end: (end - 1) % 12 + 1,
    "6h": lambda end: 6 + 0 * end,
}


def _is_refusal(error):
    """Whether fastuq raised the error on purpose, as against stumbling over the input."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    return Path(fq.__file__).parent in Path(last.filename).parents and last.line.startswith("raise")


@dataclass
class Case:
    """One seeded example. `story` lists what was drawn, for the message of a failure."""

    seed: int
    folder: Path
    story: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.rain, self.gridded = self.chance("rain", 0.4), self.chance("grid")
        self.name = "tp" if self.rain else "t"
        self.identified = not self.gridded and self.chance("identifiers", 0.7)
        self.placed = not self.identified or self.chance("positions", 0.7)
        self.accumulates = self.rain and self.chance("accumulated", 0.7)
        self.forecast, self.obs = self._forecast(), self._observations()

    def chance(self, what, probability=0.5):
        if happens := bool(self.rng.random() < probability):
            self.story.append(what)
        return happens

    def pick(self, options):
        options = list(options)
        self.story.append(chosen := options[self.rng.integers(len(options))])
        return chosen

    def _values(self, end, length):
        """For hours after START. A total is that of a rate of `hour` times the place's number."""
        if self.gridded:
            coords = {"lat": LATITUDES, "lon": LONGITUDES}
            place = xr.DataArray(1.0 + np.arange(12).reshape(3, 4), coords)
        else:
            names = ["wmo_id"] * self.identified + ["lat", "lon"] * self.placed
            place = xr.DataArray([1.0, 2, 3, 4], {n: ("site", SITES[n]) for n in names}, "site")
        if self.rain:
            total = (end**2 - (end - length) ** 2) / 12 * place
            return total.assign_coords(length=length).assign_attrs(units="kg m-2")
        level = xr.DataArray([0.0, 16], {"level": [500, 850]})
        return (end * 32 + level + place).assign_attrs(units="K")

    def _forecast(self):
        starts = np.arange(2) * self.pick([6, 12, 24])
        start = xr.DataArray(starts, {"start": START + hours(*starts)})
        lead = xr.DataArray([6, 12, 18], {"step": hours(6, 12, 18)})
        length = WINDOWS[self.pick(WINDOWS)](lead) if self.rain else None
        data = self._values(start + lead, length).expand_dims(member=[0, 1])
        for dim in data.dims[1:]:
            needed = (dim == "step" and self.rain) or dim in ("lat", "lon")
            if not needed and self.chance(f"one {dim}", 0.2):
                at = int(self.rng.integers(data.sizes[dim]))
                data = data.isel({dim: at if dim != "site" and self.chance("scalar") else [at]})
        return data

    def _observations(self):
        every = self.pick([3, 6]) if self.accumulates else 6
        ends = np.arange(every, 49, every)
        end = xr.DataArray(ends, {"time": START + hours(*ends)})
        return self._values(end, 0 * end + every)

    def shift_one_label(self):
        """Move one label that the pairing needs to where the other side has nothing. Returns it."""
        side = self.pick(["forecast", "obs"])
        data = getattr(self, side)
        options = {"start", "step", "time", "level", "lat", "lon", "wmo_id", "length"}
        # Totals are taken apart by their lengths, so any length is as true as another.
        options -= {"length"} if self.accumulates else set()
        name = self.pick([*sorted(options & set(data.coords)), "units"])
        if name == "units":
            setattr(self, side, data.assign_attrs(units="m" if self.rain else "degC"))
            return name
        label = data[name].variable
        by = HOUR if label.dtype.kind in "mM" else {"length": -1, "level": 25}.get(name, 7)
        moved = np.ones(label.shape, int)
        if side == "forecast" and label.ndim and name not in ("lat", "lon") and self.chance("one"):
            moved = np.arange(label.size) == self.rng.integers(label.size)
        setattr(self, side, data.assign_coords({name: (label.dims, label.values + by * moved)}))
        return name

    def outcome(self):
        """The scores, the warnings, and the message if the call was refused."""
        sides = [self._stored(data, side) for data, side in ((self.forecast, "f"), (self.obs, "o"))]
        by_command = all(isinstance(side, list) for side in sides) and self.chance("command", 0.4)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            try:
                scores, said = self._command(*sides) if by_command else (self._library(*sides), "")
            except (ValueError, OSError) as error:
                if not _is_refusal(error):
                    raise
                return None, str(error)
        doubts = [str(w.message) for w in caught if w.category is RuntimeWarning]
        return scores, " ".join([*doubts, said]).strip()

    def _library(self, forecast, obs):
        sides = [fq.open_forecast(s) if isinstance(s, list) else s for s in (forecast, obs)]
        forecast, obs = (fq.accumulated(s, "6h") if self.accumulates else s for s in sides)
        return fq.score(fq.Samples(forecast), obs)[self.name].values

    def _command(self, forecast, obs):
        out, printed, errors = self.folder / "out.nc", io.StringIO(), io.StringIO()
        line = ["score", *forecast, "--obs", *obs, "-o", str(out), "--json"]
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(errors):
            code = main(line + ["--window", "6h"] * self.accumulates)
        assert "--debug" not in errors.getvalue(), errors.getvalue()
        if code:
            return None, errors.getvalue()
        said = " ".join(json.loads(printed.getvalue())["warnings"])
        with xr.open_dataset(out, decode_timedelta=True) as result:
            (name,) = (name for name in result.data_vars if "rule" in result[name].attrs)
            return result[name].values, said

    def _stored(self, data, side):
        """A Dataset, or the paths of files."""
        self.story.append(f"| {side}:")
        fits_grib = self.gridded and data.units in ("K", "kg m-2")  # A parameter fixes its units.
        form = self.pick(["memory", "memory", "nc", "zarr", *["grib"] * fits_grib])
        if form == "memory":
            return self._rewritten(data)(data)
        dims = [dim for dim in data.dims if data.sizes[dim] > 1]
        dims = [dim for dim in dims if form != "grib" or dim not in ("lat", "lon")]
        parts = [data]
        if self.chance("split", 0.6):
            dim = self.pick(dims)
            size, scalar = (
                data.sizes[dim],
                dim not in ("site", "lat", "lon") and self.chance("each"),
            )
            cuts = (
                range(size) if scalar and size < 5 else [slice(size // 2), slice(size // 2, None)]
            )
            parts = [data.isel({dim: cut}) for cut in cuts]
        paths = [str(self.folder / f"{side}{n}.{form}") for n in self.rng.permutation(len(parts))]
        rewrite = self._grib() if form == "grib" else self._rewritten(data, len(parts) > 1)
        for part, path in zip(parts, paths, strict=True):
            with warnings.catch_warnings(action="ignore"):
                if form == "grib":
                    Path(path).write_bytes(rewrite(part))
                else:
                    getattr(rewrite(part), "to_netcdf" if form == "nc" else "to_zarr")(path)
        return sorted(paths)

    def _rewritten(self, whole, split=False):
        """What writes a part of `whole` as a Dataset, by conventions that all parts share."""
        names = {
            name: self.pick(ALIASES[name])
            for name in ALIASES
            if name in {*whole.coords, *whole.dims}
        }
        # Files are joined by their dimensions' labels, which a running index would take over.
        indexed = [
            d
            for d in whole.dims
            if d in INDEXES and not split and self.chance(f"index of {d}", 0.15)
        ]
        is_forecast = "member" in whole.dims
        options = ["from 0", "shuffled", "counted", "ids", "in hours", "in Pa"]
        options += ["valid_time", "along members"] * is_forecast
        drawn = {option for option in options if self.chance(option, 0.4)}
        stamp = self.pick([0, 0.5, 1]) if self.rain and not is_forecast else 1

        def rewrite(data):
            data = data.copy()
            if "shuffled" in drawn:
                data = data.isel({d: self.rng.permutation(n) for d, n in data.sizes.items()})
                data = data.transpose(*map(str, self.rng.permutation(data.dims)))
            if "from 0" in drawn and "lon" in data.coords:
                data["lon"] = data.lon % 360
            if "level" in data.coords:
                scale, units = (100, "Pa") if "in Pa" in drawn else (1, "hPa")
                data["level"] = (data.level * scale).assign_attrs(units=units)
            if "wmo_id" in data.coords:
                data.wmo_id.attrs["cf_role"] = "timeseries_id"
            if "valid_time" in drawn:
                data["valid_time"] = data.start + data.step
            dataset = self._with_bounds(data, stamp)
            if "in hours" in drawn and "step" in dataset.coords:
                attrs = dataset.step.attrs | {"units": "hours"}
                for name in {"step", "bounds"} & set(dataset.variables):
                    dataset[name] = (dataset[name] / HOUR).assign_attrs(
                        attrs if name == "step" else {}
                    )
            if (
                "along members" in drawn
                and "member" in dataset.dims
                and not split
                and not self.rain
            ):
                scalars = {n: c for n, c in dataset.coords.items() if not c.ndim}
                dataset = dataset.assign_coords(
                    {n: c.variable.set_dims({"member": 2}) for n, c in scalars.items()}
                )
            if "site" in dataset.dims and "ids" in drawn and self.identified:
                dataset["site"] = dataset.wmo_id.values
            elif "site" in dataset.dims and "counted" in drawn:
                dataset["site"] = np.arange(dataset.sizes["site"])
            for dim in indexed:
                dataset = dataset.assign_coords(
                    {INDEXES[dim]: (dim, np.arange(dataset.sizes[dim]))}
                )
                dataset = dataset.swap_dims({dim: INDEXES[dim]})
            return dataset.rename({old: new for old, new in names.items() if old != new})

        return rewrite

    def _with_bounds(self, data, stamp):
        if not self.rain:
            return data.to_dataset(name="t")
        clock = "step" if "step" in data.coords else "time"
        end, length = data[clock].variable.to_base_variable(), data.length.variable * hours(1)[0]
        dataset = (
            data.drop_vars("length").assign_attrs(cell_methods="time: sum").to_dataset(name="tp")
        )
        dataset["bounds"] = xr.Variable.concat([end - length, end], "nv").transpose(..., "nv")
        return dataset.assign_coords(
            {clock: (end.dims, (end - length * (1 - stamp)).values, {"bounds": "bounds"})}
        )

    def _grib(self):
        """What writes an array as GRIB messages in a random order and scanning mode."""
        from tests.formats.messages import message

        mode = 16 * self.pick(range(16))
        westwards, northwards, by_column, alternates = (mode & bit for bit in (128, 64, 32, 16))

        def encode(one):
            one = one.sortby("lat", ascending=bool(northwards)).sortby(
                "lon", ascending=not westwards
            )
            lines = one.transpose(*(("lon", "lat") if by_column else ("lat", "lon"))).values.copy()
            if alternates:
                lines[1::2] = lines[1::2, ::-1]
            grid = {"Ni": 4, "Nj": 3, "scanningMode": mode}
            for at, word in ((0, "First"), (-1, "Last")):
                grid[f"latitudeOf{word}GridPointInDegrees"] = float(one.lat[at])
                grid[f"longitudeOf{word}GridPointInDegrees"] = float(one.lon[at]) % 360
            grid |= {"iDirectionIncrementInDegrees": 1, "jDirectionIncrementInDegrees": 1}
            length = int(one.length) if self.rain else 0
            lead = int(one.step / HOUR) if "step" in one.coords else length
            start = one.start if "start" in one.coords else one.time - lead * HOUR
            keys = {
                "dataDate": int(start.dt.strftime("%Y%m%d")),
                "dataTime": int(start.dt.hour) * 100,
            }
            member = "member" in one.coords
            keys["productDefinitionTemplateNumber"] = (8 + 3 * member) if self.rain else int(member)
            keys |= {"number": int(one.member)} if member else {}
            if self.rain:
                keys |= {"paramId": 228228, "stepType": "accum"}
                keys["stepRange"] = f"{lead - length}-{lead}"
            else:
                keys |= {
                    "paramId": 130,
                    "typeOfLevel": "isobaricInhPa",
                    "level": int(one.level),
                    "step": lead,
                }
            return message(lines, grid=grid, bitsPerValue=24, **keys)

        def write(data):
            dims = [dim for dim in data.dims if dim not in ("lat", "lon")]
            places = list(itertools.product(*(range(data.sizes[dim]) for dim in dims)))
            self.rng.shuffle(places)
            return b"".join(encode(data.isel(dict(zip(dims, at, strict=True)))) for at in places)

        return write

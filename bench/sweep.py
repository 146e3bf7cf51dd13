"""Time every public call and every command once, so that a slow one shows.

    python -m bench.sweep [--small] [WORD ...]

Each case runs on one thread, on a station's record and on a year of fields. Its processor time is
given as a multiple of the CRPS of the same 25 members or, for a command, of `fastuq score`. The
worst come first. Words choose the cases whose titles hold one of them. The sweep fails if a case
does, or if a public name or a command has neither a case nor a reason in `UNTIMED`.
"""

import argparse
import contextlib
import io
import math
import os
import pickle
import pkgutil
import shlex
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

import fastuq as fq
from bench import hardware, pages
from bench.conftest import figure, verdict
from fastuq import _cli, conformal, diagnostics, plot, postprocess
from fastuq._cli import commands
from fastuq._verify.metrics import METRICS

MEMBERS = 25
THRESHOLDS = [284.0 + step for step in range(8)]
LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]
REPEAT_BELOW = 0.1
"""A case that takes fewer seconds than this in all is run again, up to five times."""

UNTIMED = {
    "__version__, conformal.MODELS, conformal.SCORES": "constants",
    "Decomposition, conformal.Intervals, conformal.LabelSets, conformal.Metrics, conformal.Unions, "
    "diagnostics.RetentionCurve, diagnostics.SpreadSkill": "named tuples of results",
    "conformal, diagnostics, plot, postprocess": "packages, whose names have cases",
    "fastuq bench, fastuq demo": "they make their own inputs, of a fixed size",
}


class Archive:
    """Daily forecasts of temperature and rain, and all that the cases take as given."""

    def __init__(self, folder: Path, days: int, **places: np.ndarray):
        self.folder, self.places = folder, places
        folder.mkdir()
        rng = np.random.default_rng(0)
        # The observations begin three years earlier, as a climatology needs.
        times = pd.date_range(end="2023-12-31", periods=days + 3 * 365)
        shape = (len(times), *map(len, places.values()))
        signal = 288 + 2 * rng.standard_normal(shape, np.float32)
        past = signal + rng.standard_normal(shape, np.float32)
        self.past = xr.DataArray(past, {"time": times, **places}, name="t2m", attrs={"units": "K"})
        self.obs = self.past[-days:]
        values = rng.standard_normal((days, MEMBERS, *shape[1:]), np.float32)
        values += signal[-days:, None] + 0.5
        coords = {"time": times[-days:], "member": np.arange(MEMBERS), **places}
        self.members = xr.DataArray(values, coords, name="t2m", attrs={"units": "K"})
        self.ensemble = fq.Samples(self.members)
        self.mean = self.members.mean("member", keep_attrs=True)
        self.spread = self.members.std("member", keep_attrs=True)
        self.normal = fq.Normal(self.mean, self.spread)
        self.wet, self.wet_obs = (self.as_rain(each) for each in (self.members, self.obs))
        roots = (self.mean - 288).drop_attrs(), self.spread.drop_attrs() / 2
        self.rain = fq.Squared(fq.Censored(fq.Logistic(*roots), 0))
        self.quantiles = fq.Quantiles(fq.quantile(self.ensemble, LEVELS))
        self.models = [fq.Samples(self.members[:, :12]), fq.Samples(self.members[:, 12:])]
        self.crps = fq.score(self.ensemble, self.obs)
        self.high = self.past.quantile(0.9, "time").drop_vars("quantile").astype(np.float32)

    @staticmethod
    def as_rain(temperature: xr.DataArray) -> xr.DataArray:
        return ((temperature - 288).clip(0) ** 2).rename("tp").assign_attrs(units="mm")

    @cached_property
    def emos(self):
        return postprocess.Emos().fit(self.ensemble, self.obs, dim="time")

    @cached_property
    def split(self):
        return conformal.Split().fit(self.ensemble, self.obs, dim="time")

    @cached_property
    def intervals(self):
        return self.split.predict(self.ensemble)

    @cached_property
    def classes(self):
        chances = fq.probability(self.ensemble, event=["<287", ">=287 and <=289", ">289"])
        forecast = fq.Categorical(chances.drop_vars("threshold").drop_attrs(), "threshold")
        return forecast, ((self.obs >= 287).astype(int) + (self.obs > 289)).drop_attrs()

    @cached_property
    def chances(self):
        return fq.probability(self.ensemble, above=THRESHOLDS)

    @cached_property
    def parts(self):
        return fq.decompose(self.models)

    @cached_property
    def report(self):
        metrics = ["crps", "brier", "roc", "rank"]
        models = dict(zip("ab", self.models, strict=True))
        return fq.verify(models, self.obs, metrics, thresholds=[288], reference="a")

    @cached_property
    def halves(self):
        halves = self.members[:180], self.members[180:]
        return [fq.verify(fq.Samples(half), self.obs) for half in halves]

    @cached_property
    def runs(self):
        """The same members as runs of five daily leads."""
        values = self.members.values.reshape(-1, 5, *self.members.shape[1:])
        starts = self.obs.time.values[: len(values)]
        coords = {"init_time": starts, "step": pd.to_timedelta(np.arange(1, 6), "D")}
        coords |= {"member": self.members.member.values, **self.places}
        return xr.DataArray(values, coords, name="tp", attrs={"units": "mm"})

    @cached_property
    def sites(self):
        rng, (lat, lon) = np.random.default_rng(1), self.places.values()
        where = {"lat": rng.uniform(lat[0], lat[-1], 200), "lon": rng.uniform(lon[0], lon[-1], 200)}
        return pd.DataFrame(where).rename_axis("station")

    @cached_property
    def globe(self):
        """Eight init times of a 0.5° globe, and 34 masks of it."""
        coords = {"lat": np.linspace(-90, 90, 361), "lon": np.arange(720) / 2}
        values = np.random.default_rng(2).standard_normal((8, MEMBERS + 1, 361, 720), np.float32)
        every = xr.DataArray(values, {"time": self.obs.time[:8], "member": range(26), **coords})
        lat, lon = every.lat, every.lon
        masks = {f"{n}": (abs(lat + 68 - 4 * n) < 20) & (abs(lon - 10 * n) < 40) for n in range(34)}
        return fq.Samples(every[:, 1:]), every[:, 0].drop_vars("member"), masks

    @cached_property
    def table(self):
        """A table of 300,000 rows, with members as columns."""
        days = pd.date_range("2015-01-01", periods=3000)
        index = pd.MultiIndex.from_product([days, range(100)], names=["date", "station"])
        values = np.random.default_rng(3).normal(15, 3, (len(index), 11)).round(2)
        table = pd.DataFrame(values, index, ["obs", *(f"m{n}" for n in range(1, 11))])
        table.to_csv(self.folder / "table.csv")
        return self.folder / "table.csv"

    @cached_property
    def files(self):
        """The folder, once it holds what the commands read."""
        self.members.to_netcdf(self.folder / "forecast.nc")
        self.past.to_netcdf(self.folder / "obs.nc")
        self.emos.save(self.folder / "fit.nc")
        self.split.save(self.folder / "calibration.nc")
        self.report.to_netcdf(self.folder / "report.nc")
        self.crps.mean("time").to_netcdf(self.folder / "mean_crps.nc")
        (self.folder / "split.pickle").write_bytes(pickle.dumps(self.split))
        adaptive = conformal.Adaptive().fit(fq.Samples(self.members[:180]), self.obs, dim="time")
        adaptive.predict(fq.Samples(self.members[180:])).to_netcdf(self.folder / "issued.nc")
        self.adaptive = adaptive
        return self.folder

    def command(self, line: str) -> None:
        with contextlib.chdir(self.files), contextlib.redirect_stdout(io.StringIO()):
            for old in Path().glob("out.*"):
                old.unlink()
            if line.startswith("update"):
                self.adaptive.save("out.nc")
            if _cli.main(shlex.split(line)):
                raise RuntimeError(f"fastuq {line} failed")


class Case(NamedTuple):
    """Its title begins with the public names that it times, up to a colon."""

    call: Callable[[Archive], object]
    bar: float | None = None
    """The greatest multiple that it should take on the fields."""
    fields_only: bool = False
    compared_with: Callable[[Archive], object] | None = None


def scoring(forecast, rule="crps", bar=None, **options):
    return Case(lambda a: fq.score(forecast(a), a.obs, rule, **options), bar)


def verifying(metric, bar=None, **options):
    return Case(lambda a: fq.verify(a.ensemble, a.past, metric, **options), bar)


def command(line):
    return Case(lambda a: a.command(line))


def picture(draw):
    def call(archive):
        draw(archive).savefig(io.BytesIO(), format="png")
        plt.close("all")

    return Case(call, fields_only=True)


def members(a):
    return a.ensemble


VERBS = {
    "score, Samples: CRPS": scoring(members),
    "score: squared error": scoring(members, "squared_error"),
    "Energy: beta = 0.5": scoring(members, fq.Energy(0.5)),
    "GaussianKernel: gamma given": scoring(members, fq.GaussianKernel(2.0)),
    "median_heuristic": Case(lambda a: fq.median_heuristic(a.ensemble)),
    "Kernel: absolute difference": scoring(members, fq.Kernel(lambda x, y: abs(x - y))),
    "Marginal: along time": scoring(members, fq.Marginal(), vector_dims="time"),
    "Variogram: vectors of 5 leads": Case(
        lambda a: fq.entropy(fq.Samples(a.runs), fq.Variogram(), vector_dims="step")
    ),
    "ThresholdWeighted: a number": scoring(members, fq.ThresholdWeighted("crps", 290)),
    "ThresholdWeighted: a field": Case(
        lambda a: fq.score(a.ensemble, a.obs, fq.ThresholdWeighted("crps", a.high))
    ),
    "ThresholdWeighted: a field, of a normal": Case(
        lambda a: fq.score(a.normal, a.obs, fq.ThresholdWeighted("crps", a.high))
    ),
    "Normal: CRPS": scoring(lambda a: a.normal),
    "Normal: log score": scoring(lambda a: a.normal, "log"),
    "Logistic: CRPS": scoring(lambda a: fq.Logistic(a.mean, a.spread)),
    "Censored: CRPS": scoring(lambda a: fq.Censored(a.normal, 288)),
    "Truncated: CRPS": scoring(lambda a: fq.Truncated(a.normal, 280)),
    "Squared: CRPS of a rain fit": Case(lambda a: fq.score(a.rain, a.wet_obs), 5),
    "Squared: log score of a rain fit": Case(lambda a: fq.score(a.rain, a.wet_obs, "log")),
    "Quantiles: CRPS of 7": scoring(lambda a: a.quantiles),
    "NormalMixture: CRPS of 5 terms": scoring(
        lambda a: fq.NormalMixture(a.members[:, :5], a.spread, "member")
    ),
    "NormalInverseGamma: CRPS": scoring(lambda a: fq.NormalInverseGamma(a.mean, 2.0, 3.0, 2.0)),
    "entropy": Case(lambda a: fq.entropy(a.ensemble)),
    "divergence: of two ensembles": Case(lambda a: fq.divergence(*a.models)),
    "decompose: two ensembles": Case(lambda a: fq.decompose(a.models)),
    "decompose: their anomalies": Case(lambda a: fq.decompose(a.models, anomalies=True)),
    "probability: 8 thresholds, of members": Case(
        lambda a: fq.probability(a.ensemble, above=THRESHOLDS), 5
    ),
    "probability: 8 thresholds, of a normal": Case(
        lambda a: fq.probability(a.normal, above=THRESHOLDS), 5
    ),
    "probability: 8 thresholds, of a rain fit": Case(
        lambda a: fq.probability(a.rain, event=[f">={n}" for n in range(8)])
    ),
    "probability: 8 thresholds, of Quantiles": Case(
        lambda a: fq.probability(a.quantiles, above=THRESHOLDS)
    ),
    "probability: 8 thresholds, of two models": Case(
        lambda a: fq.probability(a.models, above=THRESHOLDS)
    ),
    "probability: above a field": Case(lambda a: fq.probability(a.ensemble, above=a.high)),
    "probability: terciles of past observations": Case(
        lambda a: fq.probability(a.ensemble, event="terciles", climatology=a.past)
    ),
    "quantile: 7, of members": Case(lambda a: fq.quantile(a.ensemble, LEVELS)),
    "quantile: 7, of a rain fit": Case(lambda a: fq.quantile(a.rain, LEVELS)),
    "quantile: 7, of Quantiles": Case(lambda a: fq.quantile(a.quantiles, LEVELS)),
    "quantile: 7, of two ensembles": Case(lambda a: fq.quantile(a.models, LEVELS)),
    "quantile: the median of an ensemble and a normal": Case(
        lambda a: fq.quantile([a.ensemble, a.normal], 0.5)
    ),
}
PREPARING = {
    "open_forecast: and read": Case(lambda a: fq.open_forecast(a.files / "forecast.nc").load()),
    "assumed": Case(lambda a: fq.assumed(a.members, {"window": "mean over 24h"})),
    "accumulated": Case(lambda a: fq.accumulated(a.runs, "2d", since="previous")),
    "lagged": Case(lambda a: fq.lagged(a.runs, 2)),
    "at_sites: 200": Case(lambda a: fq.at_sites(a.members, a.sites, "bilinear"), fields_only=True),
    "regridded: box means": Case(
        lambda a: fq.regridded(a.members, a.obs[0, ::2, ::2]).load(), fields_only=True
    ),
}
EVENT_METRICS = {"brier": 6, "rps": None, "roc": None, "contingency": None}
VERIFYING = {
    "verify: the default metrics": Case(lambda a: fq.verify(a.ensemble, a.obs)),
    **{
        f"verify: {name} at 8 thresholds": verifying(name, bar, thresholds=THRESHOLDS)
        for name, bar in EVENT_METRICS.items()
    },
    **{
        f"verify: {name}": verifying(name, 5 if name == "crps_parts" else None)
        for name in METRICS
        if name not in (*EVENT_METRICS, "uncertainty", "coverage", "width", "interval_score")
    },
    "verify: uncertainty": Case(
        lambda a: fq.verify(dict(zip("ab", a.models, strict=True)), a.obs, "uncertainty")
    ),
    "verify: intervals": Case(lambda a: fq.verify(a.intervals, a.obs)),
    "verify: a rain fit": Case(lambda a: fq.verify(a.rain, a.wet_obs)),
    "verify: Quantiles": Case(lambda a: fq.verify(a.quantiles, a.obs)),
    "verify: against climatology": verifying("crps", reference="climatology"),
    "verify: terciles": verifying("rps", thresholds="terciles"),
    "verify: by season": verifying("crps", by="time.season"),
    "verify: energy score of whole fields": verifying(
        "energy", vector_dims=["lat", "lon"]
    )._replace(fields_only=True),
    "verify: 34 masks on 8 init times of a 0.5° globe": Case(
        lambda a: fq.verify(*a.globe[:2], regions=a.globe[2]),
        3.5,
        fields_only=True,
        compared_with=lambda a: fq.score(*a.globe[:2]),
    ),
    "Probabilities: verify 8": Case(lambda a: fq.verify(fq.Probabilities(a.chances), a.obs)),
    "merge_reports": Case(lambda a: fq.merge_reports(a.halves)),
    "diagnostics.rank_histogram": Case(lambda a: diagnostics.rank_histogram(a.ensemble, a.obs)),
    "diagnostics.pit_histogram": Case(lambda a: diagnostics.pit_histogram(a.normal, a.obs)),
    "diagnostics.spread_skill": Case(lambda a: diagnostics.spread_skill(a.ensemble, a.obs)),
    "diagnostics.retention_curve": Case(lambda a: diagnostics.retention_curve(a.crps, a.spread)),
    "diagnostics.most_uncertain": Case(lambda a: diagnostics.most_uncertain(a.spread, 100)),
    "diagnostics.outlier_influence": Case(
        lambda a: diagnostics.outlier_influence([*a.models, a.ensemble])
    ),
}
FITTING = {
    "postprocess.Emos: fit": Case(lambda a: postprocess.Emos().fit(a.ensemble, a.obs, dim="time")),
    "postprocess.Emos: fit rain": Case(
        lambda a: postprocess.Emos().fit(fq.Samples(a.wet), a.wet_obs, dim="time")
    ),
    "postprocess.Emos: predict": Case(lambda a: a.emos.predict(a.ensemble)),
    "postprocess.Emos: cross_predict, 5 folds": Case(
        lambda a: postprocess.Emos().cross_predict(a.ensemble, a.obs, dim="time")
    ),
    "postprocess.couple: a normal": Case(lambda a: postprocess.couple(a.normal, a.ensemble), 15),
    "postprocess.couple: a rain fit": Case(
        lambda a: postprocess.couple(a.rain, fq.Samples(a.wet)), 15
    ),
    "postprocess.load": Case(lambda a: postprocess.load(a.files / "fit.nc")),
    "conformal.Split: fit": Case(lambda a: conformal.Split().fit(a.ensemble, a.obs, dim="time")),
    "conformal.Split: predict": Case(lambda a: a.split.predict(a.ensemble)),
    "Band: fit Split": Case(
        lambda a: conformal.Split().fit(fq.Band(a.mean - 1, a.mean + 1), a.obs, dim="time")
    ),
    "Categorical: fit Split": Case(lambda a: conformal.Split().fit(*a.classes, dim="time")),
    "conformal.Adaptive: fit": Case(
        lambda a: conformal.Adaptive().fit(a.ensemble, a.obs, dim="time")
    ),
    "conformal.EpicScore: fit and predict": Case(
        lambda a: conformal.EpicScore().fit(a.ensemble, a.obs, dim="time").predict(a.ensemble)
    ),
    "conformal.evaluate": Case(lambda a: conformal.evaluate(a.intervals, a.obs), 3),
    "conformal.load": Case(lambda a: conformal.load(a.files / "calibration.nc")),
    "conformal.load_pickle, conformal.from_state": Case(
        lambda a: conformal.load_pickle(a.files / "split.pickle")
    ),
}
PLAIN = {"coastlines": False}
PICTURES = {
    "plot.field": picture(lambda a: plot.field(a.crps[0], **PLAIN)),
    "plot.uncertainty": picture(lambda a: plot.uncertainty(a.parts.isel(time=0), **PLAIN)),
    "plot.probability": picture(lambda a: plot.probability(a.chances[0, 0], **PLAIN)),
    "plot.width": picture(lambda a: plot.width(a.intervals.isel(time=0), **PLAIN)),
    "plot.coverage": picture(
        lambda a: plot.coverage(conformal.evaluate(a.intervals, a.obs, dim="time"), **PLAIN)
    ),
    "plot.plume": picture(lambda a: plot.plume(a.intervals.isel(lat=0, lon=0), a.obs[:, 0, 0])),
    "plot.rank_histogram": picture(lambda a: plot.rank_histogram(a.report["rank"])),
    "plot.pit_histogram": picture(
        lambda a: plot.pit_histogram(diagnostics.pit_histogram(a.normal, a.obs))
    ),
    "plot.retention_curve": picture(
        lambda a: plot.retention_curve(diagnostics.retention_curve(a.crps, a.spread))
    ),
    "plot.spread_skill": picture(
        lambda a: plot.spread_skill(diagnostics.spread_skill(a.ensemble, a.obs))
    ),
    "plot.scores": picture(lambda a: plot.scores(a.report)),
    "plot.scorecard": picture(lambda a: plot.scorecard(a.report)),
    "plot.reliability": picture(lambda a: plot.reliability(a.report)),
    "plot.roc": picture(lambda a: plot.roc(a.report)),
    "plot.page": Case(lambda a: plot.page(a.report, **PLAIN), fields_only=True),
}
SCORE = "score forecast.nc --obs obs.nc -o out.nc"
COMMANDS = {
    "fastuq score: into a map": command(f"{SCORE} --mean-over time"),
    "fastuq info": command("info forecast.nc"),
    "fastuq decompose": command("decompose --model a=forecast.nc --model b=forecast.nc -o out.nc"),
    "fastuq verify": command("verify forecast.nc --obs obs.nc -o out.nc"),
    "fastuq verify: a table of 300,000 rows, to pandas.read_csv": Case(
        lambda a: a.command(f"verify {a.table.name} --obs {a.table.name}"),
        3,
        fields_only=True,
        compared_with=lambda a: pd.read_csv(a.table),
    ),
    "fastuq fit": command("fit forecast.nc --obs obs.nc -o out.nc"),
    "fastuq predict": command("predict forecast.nc --fit fit.nc --quantiles 0.1 0.9 -o out.nc"),
    "fastuq predict: members": command("predict forecast.nc --fit fit.nc --members -o out.nc"),
    "fastuq predict: without a fit": command("predict forecast.nc --event '<15degC' -o out.nc"),
    "fastuq calibrate": command("calibrate forecast.nc --obs obs.nc -o out.nc"),
    "fastuq intervals": command("intervals forecast.nc --calibration calibration.nc -o out.nc"),
    "fastuq update": command("update out.nc --issued issued.nc --obs obs.nc"),
    "fastuq plot: a report": command("plot report.nc --no-coastlines -o out.html"),
}
# Each table's title, its cases, and what their times are multiples of.
TABLES = (
    ("Call", VERBS | PREPARING | VERIFYING | FITTING, VERBS["score, Samples: CRPS"].call),
    ("Command", COMMANDS, command(SCORE).call),
    ("Picture", PICTURES, PICTURES["plot.field"].call),
)


def without_a_case() -> list[str]:
    """The public names and commands that the sweep neither times nor explains."""
    public = {
        *fq.__all__,
        *(f"fastuq {each.name}" for each in pkgutil.iter_modules(commands.__path__)),
    }
    for package in (conformal, diagnostics, plot, postprocess):
        public |= {f"{package.__name__.removeprefix('fastuq.')}.{name}" for name in package.__all__}
    titles = [*UNTIMED, *(title for _, cases, _ in TABLES for title in cases)]
    return sorted(public - {name for title in titles for name in title.split(":")[0].split(", ")})


def seconds(call: Callable[[Archive], object], archive: Archive) -> float:
    """The least processor time of two to six runs. The first may make inputs, or compile.

    A run with much system time is repeated. A virtual machine can take five times as long as
    the call to supply the pages for a large result, if it had given that memory back to its host.
    """
    taken: list[float] = []
    is_disturbed = False
    while len(taken) < 2 or (len(taken) < 6 and (is_disturbed or sum(taken[1:]) < REPEAT_BELOW)):
        start, before = time.process_time(), os.times().system
        call(archive)
        taken.append(time.process_time() - start)
        is_disturbed = os.times().system - before > taken[-1] / 4
    return min(taken)


def row(title: str, case: Case, unit, station: Archive, fields: Archive) -> tuple[float, tuple]:
    """The case's multiple on the fields, and its cells. A failure counts as the worst."""
    print(title, file=sys.stderr)
    try:
        on_station = ""
        if not case.fields_only:
            on_station = f"{figure(seconds(case.call, station) / seconds(unit, station))}×"
        took = seconds(case.call, fields)
    except Exception:
        traceback.print_exc()
        return math.inf, (title, "", "**failed**", "", "")
    ratio = took / seconds(case.compared_with or unit, fields)
    bar = verdict(f"{case.bar:g}×", ratio <= case.bar) if case.bar else ""
    return ratio, (title, on_station, f"{figure(ratio)}×", figure(1e3 * took), bar)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="time only the cases with one of these words")
    parser.add_argument("--small", action="store_true", help="take a ninth of the grid")
    args = parser.parse_args()
    if lacking := without_a_case():
        raise SystemExit(f"Give these a case, or a reason in UNTIMED: {', '.join(lacking)}")
    os.environ["FASTUQ_NUM_THREADS"] = "1"
    plt.switch_backend("agg")
    warnings.simplefilter("ignore")
    height, width = (24, 36) if args.small else (72, 108)
    grid = {"lat": 40 + np.arange(height) / 2, "lon": np.arange(width) / 2}
    failed = []
    print(f"{pages.HARDWARE}{hardware.describe()}")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        station = Archive(Path(folder, "station"), 3650)
        fields = Archive(Path(folder, "fields"), 365, **grid)
        for kind, cases, unit in TABLES:
            chosen = [title for title in cases if any(word in title for word in args.words or [""])]
            rows = sorted((row(t, cases[t], unit, station, fields) for t in chosen), reverse=True)
            failed += [cells[0] for ratio, cells in rows if ratio == math.inf]
            columns = (kind, "A station's 10 years", f"365 × {height} × {width}", "ms", "Bar")
            if rows:
                print(f"\n{pages.markdown(columns, [cells for _, cells in rows])}")
    if failed:
        raise SystemExit(f"These cases failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()

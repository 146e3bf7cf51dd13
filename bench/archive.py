"""Stream a generated archive: peak memory and time of the CRPS job, beside its rivals.

    python bench/archive.py [--gigabytes 8] [--folder DIR]

The archive is one uncompressed float32 NetCDF file for each start, read from the page cache if the
machine can hold it. That makes reading as cheap as it gets, and the ratio as hard as it gets. Each
job runs in a process of its own. Its time leaves out imports, and its memory does not.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

MEMBERS, LATITUDES, LONGITUDES = 50, 361, 720
START_BYTES = 4 * MEMBERS * LATITUDES * LONGITUDES
MEMORY = "1GB"


def generate(folder, starts):
    """The whole archive, and links to its first tenth."""
    rng = np.random.default_rng(0)
    grid = {"lat": np.linspace(90, -90, LATITUDES), "lon": np.arange(LONGITUDES) / 2}
    days = pd.date_range("2020-01-01", periods=starts)
    noise = rng.standard_normal((1, MEMBERS, LATITUDES, LONGITUDES), np.float32)
    obs = 280 + rng.standard_normal((starts, LATITUDES, LONGITUDES), np.float32)
    for part, count in (("whole", starts), ("tenth", starts // 10)):
        (folder / part).mkdir()
        coords = {"time": days[:count], **grid}
        xr.DataArray(obs[:count], coords, list(coords), "t2m").to_netcdf(folder / part / "obs.nc")
    for number in range(starts):
        coords = {"time": days[number : number + 1], "number": np.arange(MEMBERS), **grid}
        values = noise * np.float32(1 + number / starts) + np.float32(280)
        path = folder / "whole" / f"run{number:04}.nc"
        xr.DataArray(values, coords, list(coords), "t2m").to_netcdf(path)
        if number < starts // 10:
            (folder / "tenth" / path.name).hardlink_to(path)
    os.sync()


def prepare_fastuq():
    import fastuq._cli.measures  # noqa: F401
    from fastuq._cli import main

    line = f"score run*.nc --obs obs.nc --no-fair --memory {MEMORY} -o out.nc --overwrite --quiet"

    def run():
        if main(line.split()):
            sys.exit(1)

    return run


def prepare_pipeline():
    """The same command, its arithmetic replaced by a copy of one member."""
    from fastuq._core import measures

    measures.score = lambda forecast, obs, rule, settings: forecast.values[..., 0, 0, 0].copy()
    return prepare_fastuq()


def prepare_xarray():
    """Plain xarray: read and decode each file, and write one member."""
    import netCDF4  # noqa: F401

    def run():
        with xr.open_dataarray("obs.nc") as obs:
            result = obs.load()
        for number, path in enumerate(sorted(Path().glob("run*.nc"))):
            result.data[number] = xr.load_dataarray(path).data[0, 0]
        result.to_netcdf("out.nc")
        with Path("out.nc").open("rb") as file:
            os.fsync(file.fileno())

    return run


def prepare_xskillscore():
    import xskillscore

    def run():
        runs = xr.open_mfdataset(sorted(Path().glob("run*.nc"))).t2m
        obs = xr.open_dataarray("obs.nc", chunks={"time": 1})
        crps = xskillscore.crps_ensemble(obs, runs, member_dim="number", dim=[])
        crps.astype("f4").rename("score").to_netcdf("out.nc")

    return run


JOBS = {
    "fastuq": ("`fastuq score`", prepare_fastuq),
    "pipeline": ("the same, without the arithmetic", prepare_pipeline),
    "xarray": ("xarray: read, decode and write only", prepare_xarray),
    "xskillscore": ("xskillscore on dask", prepare_xskillscore),
}


def run_here(job):
    import dask.array  # noqa: F401 - xarray would import it on first use.

    run = JOBS[job][1]()
    began = time.perf_counter()
    run()
    print(json.dumps({"seconds": time.perf_counter() - began, "bytes": peak_bytes()}))


def peak_bytes():
    """On Linux, getrusage would also count the parent's memory at the time of the fork."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(jobs, folder, repeats):
    """Each job's least time and most memory. They take turns, to share the machine's noise."""
    runs = {job: [] for job in jobs}
    for turn in range(repeats):
        for job in jobs:
            if job == "xskillscore" and turn:
                continue
            (folder / "out.nc").unlink(missing_ok=True)
            command = [sys.executable, Path(__file__).resolve(), "--job", job]
            runs[job].append(json.loads(subprocess.check_output(command, cwd=folder)))
            if job in ("fastuq", "xskillscore") and not turn:
                check(folder)
    return {
        job: (min(run["seconds"] for run in own), max(run["bytes"] for run in own))
        for job, own in runs.items()
    }


def check(folder):
    """Compare one row of every start with the CRPS over all pairs."""
    with xr.open_dataset(folder / "out.nc") as out, xr.open_dataarray(folder / "obs.nc") as obs:
        for number, path in enumerate(sorted(folder.glob("run*.nc"))):
            row = 7 * number % LATITUDES
            with xr.open_dataarray(path) as run:
                x = run[0, :, row, ::9].values.astype(float)
            y = obs[number, row, ::9].values
            crps = np.abs(x - y).mean(0) - np.abs(x - x[:, None]).mean((0, 1)) / 2
            np.testing.assert_allclose(out.score[number, row, ::9], crps, rtol=1e-4)


def report(results, starts):
    print("| Job | Input, GB | Seconds | To no arithmetic | To plain xarray | Peak memory, GB |")
    print("|---|---|---|---|---|---|")
    for (part, job), (seconds, peak) in results.items():
        size = START_BYTES * (starts if part == "whole" else starts // 10) / 1e9
        ratios = [f"{seconds / results[part, base][0]:.2f}×" for base in ("pipeline", "xarray")]
        cells = (JOBS[job][0], f"{size:.2f}", f"{seconds:.2f}", *ratios, f"{peak / 1e9:.2f}")
        print(f"| {' | '.join(cells)} |")
    print(f"\nAt `--memory {MEMORY}`. The xarray loop joins no labels, and holds its output whole.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=8, help="the least size (default 8)")
    parser.add_argument("--folder", help="where to put the temporary archive")
    parser.add_argument("--repeats", type=int, default=4, help="runs of each job but the rival")
    parser.add_argument("--no-rival", action="store_true", help="leave xskillscore out")
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return run_here(args.job)
    starts = 10 * math.ceil(args.gigabytes * 1e9 / START_BYTES / 10)
    jobs = [job for job in JOBS if not (args.no_rival and job == "xskillscore")]
    with tempfile.TemporaryDirectory(prefix="fastuq-archive-", dir=args.folder) as name:
        generate(Path(name), starts)
        results = {
            (part, job): result
            for part in ("whole", "tenth")
            for job, result in measure(jobs, Path(name, part), args.repeats).items()
        }
    return report(results, starts)


if __name__ == "__main__":
    main()

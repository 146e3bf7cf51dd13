"""Time each command at ten times the starts, the stations or the variables, within --memory.

    python bench/scaling.py [--axes starts stations variables] [--commands score ...] [--folder DIR]

The inputs are compressed NetCDF with a chunk for each member's map. Each command runs in a process
of its own: on a tiny archive, so that imports and compilation are left out of its time, then on the
small one and on the large one. The memory is the peak of that whole process. Its limit is
--memory, the overhead of Python and its libraries, and what is held whole: labels and saved models.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import netCDF4
import numpy as np

MEMBERS, MODELS = 10, 2
MEMORY, OVERHEAD, MOST_RATIO = 200e6, 300e6, 12
# (starts, stations, variables) of the small archive, and the position that grows.
AXES = {
    "starts": ((30, 20_000, 1), 0),
    "stations": ((20, 30_000, 1), 1),
    "variables": ((20, 2_000, 15), 2),
}
TINY = (20, 50, 2)
# In order, since later commands read what earlier ones wrote.
COMMANDS = {
    "score": "score 0.nc --obs obs.nc -o score.nc",
    "means": "score 0.nc --obs obs.nc --mean-over time -o means.nc",
    "decompose": "decompose 0.nc 1.nc -o parts.nc",
    "anomalies": "decompose 0.nc 1.nc --anomalies -o anomalies.nc",
    "verify": "verify --model a=0.nc --model b=1.nc --obs obs.nc -o report.nc",
    "calibrate": "calibrate 0.nc --obs obs.nc --var {names} --method adaptive -o cal.nc",
    "intervals": "intervals 1.nc --calibration cal.nc -o intervals.nc",
    "update": "update cal.nc --issued intervals.nc --obs obs.nc",
    "fit": "fit 0.nc --obs obs.nc --var {names} -o fit.nc",
    "predict": "predict 1.nc --fit fit.nc -o predicted.nc",
    "plot": "plot 0.nc --obs obs.nc --var v0 --kind rank -o rank.png",
}


def write_archive(folder, starts, stations, variables):
    """Two models' ensembles and their observations, at named stations."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    noise = np.round(rng.normal(280, 2, MEMBERS * stations + 10_000), 1).astype("f4")
    for name in [*(f"{model}.nc" for model in range(MODELS)), "obs.nc"]:
        own = {} if name == "obs.nc" else {"number": MEMBERS}
        sizes = {"time": starts, **own, "station": stations}
        with netCDF4.Dataset(folder / name, "w") as file:
            for dim, size in sizes.items():
                file.createDimension(dim, size)
            file.createVariable("time", "i4", ["time"])[:] = np.arange(starts)
            file["time"].units = "days since 2020-01-01"
            names = np.array([f"S{number:06}" for number in range(stations)], object)
            file.createVariable("station", str, ["station"])[:] = names
            chunks = [*[1] * (len(sizes) - 1), stations]
            for number in range(variables):
                field = file.createVariable(
                    f"v{number}", "f4", list(sizes), "zlib", complevel=1, chunksizes=chunks
                )
                field.units, shape = "K", field.shape[1:]
                for start, offset in enumerate(rng.integers(10_000, size=starts)):
                    field[start] = noise[offset : offset + np.prod(shape)].reshape(shape)
    (folder / "names").write_text(",".join(f"v{number}" for number in range(variables)))


def archive(root, shape):
    folder = root / "-".join(map(str, shape))
    if not (folder / "names").exists():
        write_archive(folder, *shape)
    return folder


def run_in_turn(command, folders):
    """Run a command in each folder, and print the seconds of each run and the peak of memory."""
    from fastuq._cli import main

    seconds = []
    for folder in folders:
        os.chdir(folder)
        words = COMMANDS[command].format(names=Path("names").read_text()).split()
        words += ["--quiet", "--memory", f"{MEMORY:.0f}B", *["--overwrite"] * ("-o" in words)]
        began = time.perf_counter()
        if main(words):
            sys.exit(f"{command} failed in {folder}")
        seconds.append(time.perf_counter() - began)
    # getrusage would count the memory of the process that started this one.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(json.dumps([seconds, 1024 * int(status["VmHWM"].split()[0])]))


def memory_limit(command, folder, stations):
    files = [word.split("=")[-1] for word in COMMANDS[command].split() if word.endswith(".nc")]
    models = sum((folder / name).stat().st_size for name in {"cal.nc", "fit.nc"} & set(files))
    return MEMORY + OVERHEAD + models + len(files) * stations * sys.getsizeof("S000000")


def verdict(text, met):
    return text if met else f"{text} **missed**"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--axes", nargs="+", choices=AXES, default=list(AXES))
    parser.add_argument("--commands", nargs="*", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--folder", type=Path, help="keep the archives here, for another run")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return run_in_turn(args.child[0], args.child[1:])
    print(
        "| Ten times the | Command | Before, s | After, s | Ratio | Peak, MB |\n" + "|---" * 6 + "|"
    )
    missed = False
    with tempfile.TemporaryDirectory() as temporary:
        root = (args.folder or Path(temporary)).resolve()
        for axis in args.axes:
            small, growing = AXES[axis]
            large = [10 * size if at == growing else size for at, size in enumerate(small)]
            folders = [archive(root, shape) for shape in (TINY, small, large)]
            for command in args.commands:
                child = [sys.executable, __file__, "--child", command, *folders]
                done = subprocess.run(child, check=True, stdout=subprocess.PIPE)
                (_, before, after), peak = json.loads(done.stdout)
                limit = memory_limit(command, folders[-1], large[1])
                met = (after / before <= MOST_RATIO, peak <= limit)
                figures = (f"{after / before:.1f}", f"{peak / 1e6:.0f} of {limit / 1e6:.0f}")
                cells = [
                    axis,
                    command,
                    f"{before:.2f}",
                    f"{after:.2f}",
                    *map(verdict, figures, met),
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
                missed |= not all(met)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

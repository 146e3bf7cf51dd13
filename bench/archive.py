"""Race `fastuq score` against a bare decoding loop and xskillscore, on archives as they are stored.

    python bench/archive.py [--kinds zlib ccsds ...] [--gigabytes 3] [--folder DIR]

Each job runs in a process of its own, on input in the page cache. It first runs on a tiny archive
of the same kind, so its time leaves out imports; the row for start-up counts them. The jobs take
turns, each one's best time counts, and their answers are compared before any is reported.
"""

import argparse
import compileall
import contextlib
import json
import logging
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xarray as xr
from archive_kinds import KINDS

import fastuq as fq
from fastuq._cli import main as fastuq_main
from fastuq._engine.decoding import reuse_heap
from fastuq._engine.threads import usable_cpus

COMMANDS = {
    "score": "score --no-fair -o score.nc",
    "calibrate": "calibrate --method split --score cqr --alpha 0.5 -o calibrate.nc",
    "verify": "verify --regions regions.nc -o verify.nc",
    "cluster": "score --no-fair -o cluster.nc",
}
# Jobs that are timed beside `score`, each on one kind of archive.
BESIDE = {"calibrate": "zlib", "verify": "zlib", "open": "ccsds", "cluster": "ccsds"}
STARTUP = "startup"
STARTUP_BAR = 1.6
BARS_TO_SCORE = {"calibrate": 2, "verify": 1.2}


def command_line(name, archive):
    inputs = [archive.pattern, "--obs", archive.observations]
    verb, *options = COMMANDS[name].split()
    return [verb, *inputs, *options, "--overwrite", "--quiet"]


def run_bare(archive):
    """Each thread decodes a block into its own buffer and scores it. No labels, and no output."""
    observed, own = archive.observed(), threading.local()
    reuse_heap()  # The command has this gain, so its yardstick must too.

    def score(block):
        if not hasattr(own, "buffer"):
            own.buffer = np.empty(archive.block_shape, np.float32)
        archive.decode(block, own.buffer)
        return fq.score(fq.Samples(own.buffer, 0, fair=False), observed(block), threads=1)

    with ThreadPoolExecutor(usable_cpus()) as pool:
        return list(pool.map(score, range(archive.blocks)))


def run_xskillscore(archive):
    import xskillscore

    runs, obs = archive.with_xarray()
    crps = xskillscore.crps_ensemble(obs, runs, member_dim="number", dim=[])
    crps.astype("f4").rename("score").to_netcdf(archive.folder / "xskillscore.nc")


def run(job, archive, *flags):
    if job == "bare":
        return run_bare(archive)
    if job == "xskillscore":
        return run_xskillscore(archive)
    if job == "open":
        return fq.open_forecast(archive.folder / archive.pattern, chunks=None)
    with contextlib.chdir(archive.folder), contextlib.redirect_stdout(sys.stderr):
        if fastuq_main([*command_line(job, archive), *flags]):
            sys.exit(1)
    return None


@contextlib.contextmanager
def flags_for(job):
    """The job "cluster" gets a scheduler and workers in other processes, a thread for each CPU."""
    if job != "cluster":
        yield []
        return
    from distributed import SubprocessCluster

    # As docs/operations.md advises. Only the processes that start from here on are affected.
    os.environ.update(MALLOC_MMAP_THRESHOLD_="33554432", MALLOC_TRIM_THRESHOLD_="67108864")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with SubprocessCluster(n_workers=1, threads_per_worker=usable_cpus(), **local) as cluster:
        yield ["--scheduler", cluster.scheduler_address]


def time_here(job, archive, tiny, check):
    with flags_for(job) as flags:
        run(job, tiny, *flags)
        began, cpu = time.perf_counter(), time.process_time()
        result = run(job, archive, *flags)
        measured = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}
    print(json.dumps(measured | {"bytes": peak_bytes()}))
    if job == "bare" and check:
        compare(archive, np.array(result))


def compare(archive, bare):
    """The bare loop against the CRPS over all pairs, and the other jobs against the bare loop."""
    members, block = np.empty(archive.block_shape, np.float32), archive.blocks - 1
    archive.decode(block, members)
    x, y = members[..., ::40].astype(float), archive.observed()(block)[..., ::40]
    crps = np.abs(x - y).mean(0) - sum(np.abs(x - each).mean(0) for each in x) / len(x) / 2
    np.testing.assert_allclose(bare[block][..., ::40], crps, rtol=1e-4)
    for name, tolerance in {"score.nc": 0, "cluster.nc": 0, "xskillscore.nc": 1e-3}.items():
        if (archive.folder / name).exists():
            with xr.open_dataset(archive.folder / name, decode_timedelta=True) as out:
                found = archive.blockwise(out.score)
            if not all(np.abs(a - b).max() <= tolerance for a, b in zip(found, bare, strict=True)):
                sys.exit(f"{archive.folder / name} differs from the bare loop's result")


def peak_bytes():
    """On Linux, getrusage would also count the parent's memory at the time of the fork."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def archives(kind, args):
    """The archive of the size that was asked for, and a tiny one. They are written if absent."""
    starts = math.ceil(args.gigabytes * 1e9 / KINDS[kind](None, 1).nbytes)
    whole = KINDS[kind](args.folder / f"{kind}-{starts}", starts)
    tiny = KINDS[kind](args.folder / f"{kind}-tiny", 4, members=10, rows=19)
    for archive in (whole, tiny):
        if not (archive.folder / "complete").exists():
            archive.folder.mkdir(parents=True)
            archive.write()
            (archive.folder / "complete").touch()
    return whole, tiny


def stored_files(archive):
    found = [
        path for top in archive.folder.glob(archive.pattern) for path in (top, *top.rglob("*"))
    ]
    return [path for path in found if path.is_file()]


def race(kind, args):
    """Each job's best run. The bare loop goes last, since it checks the others' results."""
    archive = archives(kind, args)[0]
    for path in stored_files(archive):
        path.read_bytes()
    others = [name for name in args.beside if BESIDE[name] == kind]
    runs = {job: [] for job in [*["xskillscore"] * args.rival, "score", *others, "bare"]}
    for turn in range(args.repeats):
        for job in runs:
            if job != "xskillscore" or not turn:
                own = f"--kinds {kind} --gigabytes {args.gigabytes} --job {job}".split()
                line = [
                    sys.executable,
                    __file__,
                    "--folder",
                    args.folder,
                    *own,
                    *["--check"] * (not turn),
                ]
                runs[job].append(json.loads(subprocess.check_output(line)))
        for job in runs:
            (archive.folder / f"{job}.nc").unlink(missing_ok=True)
    return archive, {job: min(own, key=lambda r: r["seconds"]) for job, own in runs.items()}


def race_startup(args):
    """Whole processes: the command on one small file, and Python importing what reads it."""
    archive = KINDS["zlib"](args.folder / STARTUP, 1, members=10, rows=19)
    archive.folder.mkdir(parents=True, exist_ok=True)
    archive.write()
    compileall.compile_dir(fq.__path__[0], quiet=1)  # As pip does, which an editable install skips.
    lines = [["-m", "fastuq", *command_line("score", archive)], ["-c", "import xarray, netCDF4"]]
    best = [math.inf, math.inf]
    for _ in range(2 * args.repeats):
        for side, line in enumerate(lines):
            began = time.perf_counter()
            subprocess.run([sys.executable, *line], cwd=archive.folder, check=True)
            best[side] = min(best[side], time.perf_counter() - began)
    return best


def ratio(seconds, other, bar):
    missed = " **missed**" if bar and seconds / other > bar else ""
    return [f"{seconds / other:.2f}×", f"{bar:g}×{missed}" if bar else ""]


def row(*cells):
    print(f"| {' | '.join(f'{c:.2f}' if isinstance(c, float) else c for c in cells)} |", flush=True)


def report(args):
    titles = ["Input", "Decoded, GB", "Stored, GB", "Command, s", "Bare loop, s", "Ratio", "Bar"]
    titles += ["xskillscore, s", "Command's CPU, s", "Command's memory, GB"]
    row(*titles)
    row(*["---"] * len(titles))
    notes = []
    for kind in (kind for kind in args.kinds if kind != STARTUP):
        archive, best = race(kind, args)
        score, bare = best["score"], best["bare"]["seconds"]
        sizes = archive.nbytes / 1e9, sum(p.stat().st_size for p in stored_files(archive)) / 1e9
        times = score["seconds"], bare, *ratio(score["seconds"], bare, archive.bar)
        rival = best["xskillscore"]["seconds"] if args.rival else ""
        row(archive.__doc__, *sizes, *times, rival, score["cpu"], score["bytes"] / 1e9)
        for name in (name for name in args.beside if name in best):
            seconds, bar = best[name]["seconds"], BARS_TO_SCORE.get(name)
            against = "`score`", score["seconds"], *ratio(seconds, score["seconds"], bar)
            notes.append((f"{name}, on {kind}", seconds, *against, best[name]["cpu"]))
    if STARTUP in args.kinds:
        ours, theirs = race_startup(args)
        against = "`import xarray, netCDF4`", theirs, *ratio(ours, theirs, STARTUP_BAR)
        notes.append(("one small file", ours, *against, ""))
    if notes:
        print()
        titles = ["Job", "Seconds", "Against", "Seconds", "Ratio", "Bar", "Job's own CPU, s"]
        for cells in [titles, ["---"] * len(titles), *notes]:
            row(*cells)


def main():
    everything, others = [*KINDS, STARTUP], list(BESIDE)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--kinds", nargs="+", choices=everything, default=everything, help="default: all")
    add("--gigabytes", type=float, default=3, help="the least decoded size of each (default 3)")
    add("--folder", type=Path, help="keep the archives here, and use those that are there")
    add("--repeats", type=int, default=5, help="runs of each job but xskillscore; 0 only writes")
    add("--beside", nargs="*", choices=others, default=others, help="to time beside score")
    add("--no-rival", dest="rival", action="store_false", help="leave xskillscore out")
    add("--job", help=argparse.SUPPRESS)
    add("--check", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return time_here(args.job, *archives(args.kinds[0], args), args.check)
    with tempfile.TemporaryDirectory(prefix="fastuq-archive-") as temporary:
        args.folder = (args.folder or Path(temporary)).absolute()
        for kind in set(args.kinds) - {STARTUP}:
            archives(kind, args)
        os.sync()
        return report(args) if args.repeats else None


if __name__ == "__main__":
    main()

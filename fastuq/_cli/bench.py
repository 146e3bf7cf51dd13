"""`fastuq bench`: throughput on this machine."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from fastuq._cli.parser import new_command

_EXAMPLES = """
    fastuq bench
    fastuq bench --members 11 --dtype float64 --threads 4 --json
"""
_MODELS = 10


def add_parser(subparsers: Any) -> None:
    summary = "measure throughput on this machine, on synthetic forecasts in memory"
    parser = new_command(subparsers, "bench", summary=summary, examples=_EXAMPLES, run=run)
    add = parser.add_argument
    add("--points", type=int, default=200_000, help="grid points (default: %(default)s)")
    add("--members", type=int, default=50, help="ensemble members (default: %(default)s)")
    add("--dtype", choices=["float32", "float64"], default="float32", help="default: float32")
    add("--threads", type=int, help="threads to compare with one (default: all)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    import timeit

    from fastuq._engine.binding import active_isa
    from fastuq._engine.threads import resolve_threads

    if args.points < 1 or args.members < 2:
        raise ValueError("--points must be at least 1, and --members at least 2")
    counts = sorted({1, resolve_threads(args.threads)})
    print(f"{args.points:,} points, {args.dtype}, {active_isa()}; million points a second")
    print(f"{'':44}" + "".join(f"{f'{count} thread(s)':>14}" for count in counts))
    results = []
    for case, call in _cases(args.points, args.members, args.dtype).items():
        line = f"{case:44}"
        for count in counts:
            best = min(timeit.repeat(lambda: call(count), number=1, repeat=4))  # noqa: B023
            results.append(
                {"case": case, "threads": count, "points_per_second": args.points / best}
            )
            line += f"{args.points / best / 1e6:14.3g}"
        print(line)
    return {"isa": active_isa(), "dtype": args.dtype, "results": results}


def _cases(points: int, members: int, dtype: Any) -> dict[str, Callable[[int], Any]]:
    import numpy as np

    import fastuq as fq

    rng = np.random.default_rng(0)
    samples = fq.Samples(rng.standard_normal((members, points), dtype), 0)
    obs = rng.standard_normal(points, dtype)
    shape = (_MODELS, points)
    normals = fq.Normal(rng.standard_normal(shape, dtype), 0.5 + rng.random(shape, dtype))

    def score(rule: Any) -> Callable[[int], Any]:
        return lambda threads: fq.score(samples, obs, rule, threads=threads)

    def decompose(rule: Any) -> Callable[[int], Any]:
        return lambda threads: fq.decompose(normals, 0, rule, threads=threads)

    return {
        f"CRPS, {members} members": score("crps"),
        f"Gaussian kernel score, {members} members": score(fq.GaussianKernel(1.0)),
        f"CRPS decomposition, {_MODELS} normals": decompose("crps"),
        f"Energy(0.5) decomposition, {_MODELS} normals": decompose(fq.Energy(0.5)),
    }

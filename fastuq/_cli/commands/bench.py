"""`fastuq bench`: throughput on this machine."""

import math
import time
from collections.abc import Callable
from typing import Literal

import numpy as np

import fastuq as fq
from fastuq._cli.command_options import BenchOptions
from fastuq._cli.options import Summary
from fastuq._engine.binding import active_isa
from fastuq._engine.threads import resolve_threads
from fastuq._scores.rules import Rule, RuleName

_Case = Callable[[int], object]
"""A call that takes the number of threads."""
_MODELS = 10
_SECONDS_A_CASE = 0.3
_LEAST_ROUNDS = 4


def run(args: BenchOptions) -> Summary:
    if args.points < 1 or args.members < 2:
        raise ValueError("--points must be at least 1, and --members at least 2")
    counts = sorted({1, resolve_threads(args.threads)})
    print(f"{args.points:,} points, {args.dtype}, {active_isa()}; million points a second")
    print(f"{'':44}" + "".join(f"{f'{count} thread(s)':>14}" for count in counts))
    results = []
    for case, call in _cases(args.points, args.members, args.dtype).items():
        line = f"{case:44}"
        for count, best in _best_seconds(call, counts).items():
            results.append(
                {"case": case, "threads": count, "points_per_second": args.points / best}
            )
            line += f"{args.points / best / 1e6:14.3g}"
        print(line)
    return {"isa": active_isa(), "dtype": args.dtype, "results": results}


def _best_seconds(call: _Case, counts: list[int]) -> dict[int, float]:
    """The best time at each thread count. They take turns, for many rounds if a call is short."""
    best = dict.fromkeys(counts, math.inf)
    rounds, deadline = 0, time.perf_counter() + _SECONDS_A_CASE
    while rounds < _LEAST_ROUNDS or time.perf_counter() < deadline:
        for count in counts:
            start = time.perf_counter()
            call(count)
            best[count] = min(best[count], time.perf_counter() - start)
        rounds += 1
    return best


def _cases(points: int, members: int, dtype: Literal["float32", "float64"]) -> dict[str, _Case]:
    rng = np.random.default_rng(0)
    samples = fq.Samples(rng.standard_normal((members, points), dtype), 0)
    obs = rng.standard_normal(points, dtype)
    shape = (_MODELS, points)
    normals = fq.Normal(rng.standard_normal(shape, dtype), 0.5 + rng.random(shape, dtype))

    def score(rule: RuleName | Rule) -> _Case:
        return lambda threads: fq.score(samples, obs, rule, threads=threads)

    def decompose(rule: RuleName | Rule) -> _Case:
        return lambda threads: fq.decompose(normals, 0, rule, threads=threads)

    return {
        f"CRPS, {members} members": score("crps"),
        f"Gaussian kernel score, {members} members": score(fq.GaussianKernel(1.0)),
        f"CRPS decomposition, {_MODELS} normals": decompose("crps"),
        f"Energy(0.5) decomposition, {_MODELS} normals": decompose(fq.Energy(0.5)),
    }

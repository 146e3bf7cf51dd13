"""The `race` fixture, and the tables printed after a run."""

import math
import time
from collections import defaultdict

import pytest
from threadpoolctl import threadpool_limits

from bench import hardware

TABLES = defaultdict(list)
RACE_COLUMNS = ("Case", "fastuq, ns", "Rival", "Rival, ns", "Ratio", "Bar", "Share of limit")


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(bar, met):
    return bar if met else f"{bar} **missed**"


@pytest.fixture(autouse=True)
def one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture
def table():
    """Add a row to the table with these columns."""
    return lambda columns, *row: TABLES[columns].append(row)


@pytest.fixture
def alternate(benchmark):
    """Best times of `ours` and of each of the `others`, taken in turns to share the noise.

    Everything has run once before. One that is slow sits out the later rounds.
    """

    def run(ours, others, rounds=21):
        best, spent = dict.fromkeys(others, math.inf), dict.fromkeys(others, 0.0)

        def others_turn():
            for name, other in others.items():
                if spent[name] < 6:
                    took = seconds(other)
                    best[name], spent[name] = min(best[name], took), spent[name] + took

        benchmark.pedantic(ours, setup=others_turn, rounds=rounds)
        benchmark.extra_info["rivals"] = best
        return benchmark.stats.stats.min, best

    return run


@pytest.fixture
def race(alternate, table):
    """Check each rival's answer against ours, then time both. `rivals` maps a name to (call, bar).

    `read` bytes and `operations` scalar multiplies, minima and maxima an item set the limit.
    """

    def run(case, items, ours, rivals, agree, *, read, operations, itemsize=4):
        answer = ours()
        for call, _ in rivals.values():
            agree(answer, call())
        mine, theirs = alternate(ours, {name: call for name, (call, _) in rivals.items()})
        limits = {
            "memory": read / hardware.read_bandwidth(),
            "arithmetic": operations * itemsize / 4 / hardware.peak_operations(),
        }
        bound = max(limits, key=limits.get)
        first = (case, figure(1e9 * mine / items), f"{limits[bound] * items / mine:.0%} ({bound})")
        for name, (_, bar) in rivals.items():
            ratio = theirs[name] / mine
            shown = verdict(f"{bar}×", ratio >= bar) if bar else ""
            rival = (name, figure(1e9 * theirs[name] / items), f"{figure(ratio)}×", shown)
            table(RACE_COLUMNS, *first[:2], *rival, first[2])
            first = ("", "", "")

    return run


def pytest_terminal_summary(terminalreporter):
    if TABLES:
        terminalreporter.write_line("\n" + hardware.describe())
    for columns, rows in TABLES.items():
        terminalreporter.write_line("")
        for row in (columns, ["---"] * len(columns), *rows):
            terminalreporter.write_line(f"| {' | '.join(row)} |")

"""The `race` fixture, and the tables printed after a run."""

import math
import time
from collections import defaultdict
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from bench import hardware, pages

TABLES = defaultdict(list)
RACE_COLUMNS = ("Case", "fastuq, ns", "Rival", "Rival, ns", "Ratio", "Bar")
RIVAL_SECONDS = 1.2
"""A rival that has run for this long sits out the later rounds."""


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
    """Best times of `ours` and of each of the `others`, taken in turns to share the noise."""

    def run(ours, others, rounds=21):
        best, spent = dict.fromkeys(others, math.inf), dict.fromkeys(others, 0.0)

        def others_turn():
            for name, other in others.items():
                if spent[name] < RIVAL_SECONDS:
                    took = seconds(other)
                    best[name], spent[name] = min(best[name], took), spent[name] + took

        benchmark.pedantic(ours, setup=others_turn, rounds=rounds)
        benchmark.extra_info["rivals"] = best
        return benchmark.stats.stats.min, best

    return run


@pytest.fixture
def race(alternate, table):
    """Check each rival's answer, then time it and ours. `rivals` maps a name to (call, bar)."""

    def run(case, items, ours, rivals, agree):
        answer = ours()
        for call, _ in rivals.values():
            agree(answer, call())
        mine, theirs = alternate(ours, {name: call for name, (call, _) in rivals.items()})
        first = (case, figure(1e9 * mine / items))
        for name, (_, bar) in rivals.items():
            ratio = theirs[name] / mine
            shown = verdict(f"{bar}×", ratio >= bar) if bar else ""
            rival = (name, figure(1e9 * theirs[name] / items), f"{figure(ratio)}×", shown)
            table(RACE_COLUMNS, *first, *rival)
            first = ("", "")

    return run


def pytest_addoption(parser):
    parser.addoption(
        "--write-docs",
        action="store_true",
        help="put the measured tables in place in docs/speed.md and bench/README.md",
    )


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if not TABLES:
        return
    say, machine = terminalreporter.write_line, hardware.describe()
    say(f"\n{pages.HARDWARE}{machine}")
    for columns, rows in TABLES.items():
        say("\n" + pages.markdown(columns, rows).rstrip())
    if not config.getoption("--write-docs"):
        return
    whole = all(Path(arg).is_dir() for arg in config.args)
    if exitstatus or not whole or terminalreporter.stats.get("deselected"):
        say("\nThe docs are unchanged: they take only a whole run that passed.")
        return
    for columns in pages.rewrite(TABLES, machine):
        say(f"\nNo page has a table with the columns {', '.join(columns)}.")

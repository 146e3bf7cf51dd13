"""What the EPICSCORE examples share: options, restartable result files and tables."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

MODELS = ["linear", "gp", "bart", "mdn"]


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("-o", "--output", type=Path, default=Path("example-output"), metavar="DIR")
    options.add_argument("--quick", action="store_true", help="a few seconds, to check the script")
    options.add_argument("--repeats", type=int, help="the number of random splits")
    options.add_argument("--models", nargs="+", choices=MODELS, help="score models (default: all)")
    return options


def parse(options: argparse.ArgumentParser, quick_model: str = "gp") -> argparse.Namespace:
    """The arguments, with `folder` for this run's files. Quick runs have a folder of their own."""
    args = options.parse_args()
    if args.repeats is not None and args.repeats < 1:
        options.error("--repeats must be at least 1")
    args.models = args.models or (["linear", quick_model] if args.quick else MODELS)
    args.folder = args.output / ("epicscore-quick" if args.quick else "epicscore")
    args.folder.mkdir(parents=True, exist_ok=True)
    return args


def trials(name: str, values: Iterable, repeats: int) -> list[dict]:
    """Every repeat at every value of one setting."""
    return [{name: value, "repeat": repeat} for value in values for repeat in range(repeats)]


def collect(
    path: Path,
    trials: Iterable[dict],
    methods: list[str],
    run: Callable[..., Iterable[dict]],
) -> pd.DataFrame:
    """One row for each trial and method, from `run(methods, **trial)` or from an earlier run.

    The file at `path` is brought up to date after every trial, so a run can be stopped and resumed.
    """
    saved = pd.read_csv(path).to_dict("records") if path.exists() else []
    wanted = []
    for trial in trials:
        rows = {row["method"]: row for row in saved if trial.items() <= row.items()}
        if missing := [method for method in methods if method not in rows]:
            print(*(f"{name}={value}" for name, value in trial.items()), flush=True)
            for row in run(missing, **trial):
                rows[row["method"]] = trial | row
                saved.append(trial | row)
            pd.DataFrame(saved).to_csv(path.with_suffix(".part"), index=False)
            path.with_suffix(".part").replace(path)
        wanted += [rows[method] for method in methods]
    return pd.DataFrame(wanted)


def tables(results: pd.DataFrame, by: str, titles: dict[str, str]) -> dict[str, pd.DataFrame]:
    """For each column that has a title, a table of the methods against the setting `by`."""
    groups = results.groupby(["method", by], sort=False)
    order = results.method.unique(), results[by].unique()
    return {title: groups[name].agg(_cell).unstack().loc[order] for name, title in titles.items()}


def _cell(values: pd.Series) -> str:
    """The mean over the finite repeats, with two standard errors in brackets."""
    finite = values[np.isfinite(values)]
    text = f"{finite.mean():.3f}"
    if len(finite) > 1:
        text += f" ({2 * finite.sem():.3f})"
    return text if len(finite) == len(values) else f"{text} [{len(finite)} of {len(values)}]"


def report(path: Path, tables: dict[str, pd.DataFrame]) -> None:
    """Print the tables as Markdown, and write them to `path`."""
    lines = []
    for title, cells in tables.items():
        rows = [["", *cells.columns], ["---"] * (cells.shape[1] + 1), *cells.itertuples()]
        lines += [f"## {title}", "", *(f"| {' | '.join(map(str, row))} |" for row in rows), ""]
    path.write_text("\n".join(lines), encoding="utf-8")
    print("", *lines, f"Written to {path}", sep="\n")

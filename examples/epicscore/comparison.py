"""What the two UCI comparisons share: their options, their EPICSCORE call and their report."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
import published
import study
import uci
from judging import ALPHA

from fastuq import conformal

TITLES = {
    "interval_score": "Interval score",
    "coverage": "Coverage",
    "width": "Width",
    "outlier_coverage": "Coverage on outliers (t-SNE)",
    "width_ratio": "Outlier-to-inlier width ratio (t-SNE)",
    "feature_width_ratio": "Outlier-to-inlier width ratio (scaled features)",
}


def parser(description: str | None) -> argparse.ArgumentParser:
    options = study.parser(description)
    options.add_argument("--sets", nargs="+", choices=list(uci.TARGETS), help="the data sets")
    return options


def epicscore(score: str, model: str, parts: uci.Parts, past: Any, future: Any, seed: int) -> Any:
    """Test intervals from the forecasts `future`, calibrated on the forecasts `past`."""
    calibrator = conformal.EpicScore(
        score, model=model, alpha=ALPHA, default_features=False, seed=seed
    )
    calibrator.fit(past, parts.calibration.y, dim=0, features=parts.calibration.X)
    return calibrator.predict(future, features=parts.test.X)


def compare(
    args: argparse.Namespace,
    name: str,
    run: Callable[..., Iterable[dict]],
    methods: list[str],
    *,
    sets: list[str],
    repeats: int,
    paper: dict[str, list[float]] | None,
) -> None:
    """Run and report every method. `sets` and `repeats` are the defaults of a full run."""
    if args.quick:
        sets, repeats = ["airfoil"], 1
    sets = args.sets or sets
    path = args.folder / f"{name}.csv"
    trials = study.trials("set", sets, args.repeats or repeats)
    results = study.collect(path, trials, methods, run)
    tables = study.tables(results, "set", TITLES)
    if paper:
        tables["Published interval score"] = pd.DataFrame(paper, published.SETS).T[sets]
    tables["Repeats"] = results.groupby("set", sort=False).repeat.nunique().to_frame().T
    study.report(path.with_suffix(".md"), tables)

"""EPICSCORE against split, weighted and Mondrian conformal, around a neural network."""

import argparse
import copy
import functools
from collections.abc import Callable, Iterator

import comparison
import numpy as np
import published
import study
import uci
from judging import ALPHA, Judge
from network import Habits, Regressor
from sklearn.ensemble import RandomForestRegressor

import fastuq as fq
from fastuq import conformal

BASELINES = ["split", "weighted", "mondrian"]


def run(
    args: argparse.Namespace, habits: Habits, methods: list[str], set: str, repeat: int
) -> Iterator[dict]:
    seed = uci.seed(repeat)
    train, calibration, test = parts = uci.split(uci.load(set), seed, calibration_seed=0)
    base = Regressor(train.X.shape[1], seed, 20 if args.quick else 750, habits).fit(*train)
    past, future = base.predict(calibration.X), base.predict(test.X)
    judge = Judge(test, args.folder / "tsne" / f"{set}-{seed}.npy")
    for method in methods:
        if method == "split":
            calibrator = conformal.Split("absolute", alpha=ALPHA)
            intervals = calibrator.fit(past, calibration.y, dim=0).predict(future)
        elif method == "weighted":
            spread = spread_model(base, train)
            calibrator = conformal.Split("normalized", alpha=ALPHA)
            calibrator.fit(fq.Normal(past, spread(calibration.X)), calibration.y, dim=0)
            intervals = calibrator.predict(fq.Normal(future, spread(test.X)))
        elif method == "mondrian":
            past_bins, future_bins = difficulty_bins(parts, seed)
            calibrator = conformal.Split("absolute", alpha=ALPHA)
            calibrator.fit(past, calibration.y, dim=0, groups=past_bins)
            intervals = calibrator.predict(future, groups=future_bins)
        else:
            intervals = comparison.epicscore("absolute", method, parts, past, future, repeat)
        yield {"method": method} | judge(intervals)


def spread_model(base: Regressor, train: uci.Rows) -> Callable[[np.ndarray], np.ndarray]:
    """A copy of the network, trained further on the size of its training residuals."""
    residuals = np.abs(train.y - base.predict(train.X))
    model = copy.deepcopy(base).fit(train.X, residuals)
    return lambda X: np.maximum(model.predict(X), 0.05 * residuals.mean())


def difficulty_bins(parts: uci.Parts, seed: int, bins: int = 30) -> list[np.ndarray]:
    """The calibration and test rows' bins, by the variance between a random forest's trees."""
    train, *others = parts
    trees = RandomForestRegressor(random_state=seed).fit(*train).estimators_
    variances = [np.var([tree.predict(rows.X) for tree in trees], axis=0) for rows in others]
    edges = np.quantile(variances[0], np.arange(1, bins) / bins)
    return [np.searchsorted(edges, variance) for variance in variances]


def main() -> None:
    options = comparison.parser(__doc__)
    for flag, text in {
        "--split-only": "run split conformal alone, to judge the network",
        "--paper": "train and predict as the paper's code does: the next three together",
        "--dropout": "predict in training mode",
        "--noisy-stopping": "validate in training mode on small batches; keep the last weights",
        "--wide-start": "start with larger weights",
    }.items():
        options.add_argument(flag, action="store_true", help=text)
    args = study.parse(options)
    chosen = [name for name in Habits._fields if args.paper or getattr(args, name)]
    comparison.compare(
        args,
        "-".join(["regression", *chosen]),
        functools.partial(run, args, Habits(**dict.fromkeys(chosen, True))),
        ["split"] if args.split_only else BASELINES + args.models,
        sets=["airfoil", "concrete"],
        repeats=10,
        paper=published.REGRESSION,
    )


if __name__ == "__main__":
    main()

"""EPICSCORE against split, weighted and Mondrian conformal, around a neural network."""

import copy
import functools

import judging
import numpy as np
import published
import study
import uci
from network import Regressor
from sklearn.ensemble import RandomForestRegressor

import fastuq as fq
from fastuq import conformal

BASELINES = ["split", "weighted", "mondrian"]


def run(args, methods, set, repeat):
    seed = uci.SEEDS[repeat]
    train, calibration, test = uci.split(uci.load(set), seed, calibration_seed=0)
    base = Regressor(train.X.shape[1], seed, epochs=20 if args.quick else 750).fit(*train)
    past, future = (base.predict(rows.X, dropout=args.dropout) for rows in (calibration, test))
    judge = judging.Judge(test, args.folder / "tsne" / f"{set}-{seed}.npy")
    for method in methods:
        if method == "split":
            calibrator = conformal.Split("absolute", alpha=judging.ALPHA)
            intervals = calibrator.fit(past, calibration.y, dim=0).predict(future)
        elif method == "weighted":
            spread = spread_model(base, train, args.dropout)
            calibrator = conformal.Split("normalized", alpha=judging.ALPHA)
            calibrator.fit(fq.Normal(past, spread(calibration.X)), calibration.y, dim=0)
            intervals = calibrator.predict(fq.Normal(future, spread(test.X)))
        elif method == "mondrian":
            past_bins, future_bins = difficulty_bins(train, calibration.X, test.X, seed)
            calibrator = conformal.Split("absolute", alpha=judging.ALPHA)
            calibrator.fit(past, calibration.y, dim=0, groups=past_bins)
            intervals = calibrator.predict(future, groups=future_bins)
        else:
            calibrator = conformal.EpicScore(
                "absolute", model=method, alpha=judging.ALPHA, default_features=False, seed=repeat
            )
            calibrator.fit(past, calibration.y, dim=0, features=calibration.X)
            intervals = calibrator.predict(future, features=test.X)
        yield {"method": method} | judge(intervals)


def spread_model(base, train, dropout):
    """A copy of the network, trained further on the size of its training residuals."""
    residuals = np.abs(train.y - base.predict(train.X, dropout=dropout))
    model = copy.deepcopy(base).fit(train.X, residuals)
    return lambda X: np.maximum(model.predict(X, dropout=dropout), 0.05 * residuals.mean())


def difficulty_bins(train, past, future, seed, bins=30):
    """Equally filled bins of the variance between the trees of a random forest."""
    trees = RandomForestRegressor(random_state=seed).fit(*train).estimators_
    variances = [np.var([tree.predict(X) for tree in trees], axis=0) for X in (past, future)]
    edges = np.quantile(variances[0], np.arange(1, bins) / bins)
    return [np.searchsorted(edges, variance) for variance in variances]


def main():
    options = study.parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=list(uci.TARGETS))
    options.add_argument(
        "--dropout", action="store_true", help="predict in training mode, as the paper's code does"
    )
    args = study.parse(options)
    trials = [
        {"set": name, "repeat": repeat}
        for name in args.sets or (["airfoil"] if args.quick else ["airfoil", "concrete"])
        for repeat in range(args.repeats or (1 if args.quick else 10))
    ]
    path = args.folder / ("regression-dropout.csv" if args.dropout else "regression.csv")
    results = study.collect(path, trials, BASELINES + args.models, functools.partial(run, args))
    study.report(path.with_suffix(".md"), judging.tables(results, published.REGRESSION))


if __name__ == "__main__":
    main()

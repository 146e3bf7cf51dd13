"""EPICSCORE against four kinds of conformalised quantile regression, on five UCI sets."""

import functools

import boosting
import judging
import published
import study
import uci

import fastuq as fq
from fastuq import conformal

BASELINES = ["cqr", "cqr_r", "uacqr_s", "uacqr_p"]
PAPER_RATE = 0.001


def run(args, methods, set, repeat):
    seed = uci.SEEDS[repeat]
    train, calibration, test = uci.split(uci.load(set), seed)
    cache = args.folder / "catboost" / set
    quantiles = [
        boosting.fit_quantile(train, level, rate=args.rate, trees=1000, seed=seed, cache=cache)
        for level in (judging.ALPHA / 2, 1 - judging.ALPHA / 2)
    ]
    past, future = band(quantiles, calibration.X), band(quantiles, test.X)
    judge = judging.Judge(test, args.folder / "tsne" / f"{set}-{seed}.npy")
    for method in methods:
        if method in BASELINES:
            calibrator = conformal.Split(method, alpha=judging.ALPHA)
            intervals = calibrator.fit(past, calibration.y, dim=0).predict(future)
        else:
            calibrator = conformal.EpicScore(
                "cqr", model=method, alpha=judging.ALPHA, default_features=False, seed=repeat
            )
            calibrator.fit(past, calibration.y, dim=0, features=calibration.X)
            intervals = calibrator.predict(future, features=test.X)
        yield {"method": method} | judge(intervals)


def band(quantiles, X):
    """The full models' band. The bands after 1, 2, ... trees are the ensemble that UACQR needs."""
    lower, upper = (boosting.stages(model, X) for model in quantiles)
    return fq.Band(lower, upper, dim=1, center=fq.Band(lower[:, -1], upper[:, -1]))


def main():
    options = study.parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=list(uci.TARGETS))
    options.add_argument("--rate", type=float, default=PAPER_RATE, help="CatBoost's learning rate")
    args = study.parse(options)
    trials = [
        {"set": name, "repeat": repeat}
        for name in args.sets or (["airfoil"] if args.quick else uci.TARGETS)
        for repeat in range(args.repeats or (1 if args.quick else 50))
    ]
    stem = args.folder / f"quantile-rate{args.rate}"
    results = study.collect(
        stem.with_name(f"{stem.name}.csv"),
        trials,
        BASELINES + args.models,
        functools.partial(run, args),
    )
    paper = published.QUANTILE if args.rate == PAPER_RATE else None
    study.report(stem.with_name(f"{stem.name}.md"), judging.tables(results, paper))


if __name__ == "__main__":
    main()

"""Label sets on scikit-learn's digits: APS against EPICSCORE's continuous and discrete routes."""

import argparse
import functools
from collections.abc import Iterator

import numpy as np
import study
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import fastuq as fq
from fastuq import conformal

# Training share, test share and alpha. Digits are easy: only the second needs sets of many labels.
SETTINGS = {"paper": (0.45, 0.1, 0.2), "scarce": (0.05, 0.5, 0.05)}
TITLES = {
    "coverage": "Coverage",
    "width": "Mean set size",
    "size_stratified_coverage": "Size-stratified coverage",
}


def run(args: argparse.Namespace, methods: list[str], setting: str, repeat: int) -> Iterator[dict]:
    X, y = load_digits(return_X_y=True)
    X /= 16
    train_share, test_share, alpha = SETTINGS[setting]
    train, rest = train_test_split(
        np.arange(len(y)), train_size=train_share, stratify=y, random_state=repeat
    )
    past, test = train_test_split(rest, test_size=round(test_share * len(y)), random_state=repeat)
    forest = RandomForestClassifier(50 if args.quick else 300, random_state=repeat)
    probabilities = forest.fit(X[train], y[train]).predict_proba(X)
    for method in methods:
        if method == "aps":
            calibrator, fitting, testing = conformal.Split("aps", alpha=alpha), {}, {}
        elif method in ("inclusive", "discrete"):
            # With the forest as its own posterior, this is APS with the label's own mass counted.
            own = method == "inclusive"
            masses = probabilities if own else posterior(X[train], y[train], X, repeat)
            calibrator = conformal.EpicScore("aps", alpha=alpha)
            fitting, testing = ({"posterior": classes(masses[rows])} for rows in (past, test))
        else:
            calibrator = conformal.EpicScore("aps", model=method, alpha=alpha, seed=repeat)
            fitting, testing = ({"features": X[rows]} for rows in (past, test))
        calibrator.fit(classes(probabilities[past]), y[past], dim=0, **fitting)
        sets = calibrator.predict(classes(probabilities[test]), **testing)
        found = conformal.evaluate(sets, y[test], alpha=alpha, dim=0)
        yield {"method": method} | {name: float(getattr(found, name)) for name in TITLES}


def classes(probabilities: np.ndarray) -> fq.Categorical:
    return fq.Categorical(probabilities, dim=1)


def posterior(
    X: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int, draws: int = 20
) -> np.ndarray:
    """A posterior predictive by the Bayesian bootstrap: logistic regressions on random weights."""
    weights = np.random.default_rng(seed).exponential(size=(draws, len(y)))
    models = (LogisticRegression(C=10, max_iter=500).fit(X, y, sample_weight=w) for w in weights)
    return np.mean([model.predict_proba(new) for model in models], axis=0)


def main() -> None:
    args = study.parse(study.parser(__doc__))
    settings, repeats = (["scarce"], 2) if args.quick else (list(SETTINGS), 10)
    trials = study.trials("setting", settings, args.repeats or repeats)
    path = args.folder / "label-sets.csv"
    methods = ["aps", "inclusive", "discrete", *args.models]
    results = study.collect(path, trials, methods, functools.partial(run, args))
    study.report(path.with_suffix(".md"), study.tables(results, "setting", TITLES))


if __name__ == "__main__":
    main()

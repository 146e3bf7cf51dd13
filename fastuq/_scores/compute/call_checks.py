"""Moved to call.py."""

from fastuq._scores.compute.call import VerbCall, _check_estimator, check_distinct

__all__ = ["check_distinct", "check_estimator"]


def check_estimator(estimator, unbiased, rule, models):
    if not (type(unbiased).__name__ == "bool" and unbiased) or estimator not in ("pairwise", "bma"):
        _check_estimator(VerbCall("", rule, False, "", 1, estimator, unbiased), None, 0)

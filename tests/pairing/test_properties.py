"""However the two sides are written down, a call pairs them rightly, or says that it cannot.

FASTUQ_PAIRING_CASES sets the number of seeded cases in each test, for a longer run.
"""

import os
import shutil

import numpy as np
import pytest

from tests.pairing.rewriting import Case

pytest.importorskip("eccodes")

CASES = int(os.environ.get("FASTUQ_PAIRING_CASES", "40"))


def cases(folder, first_seed):
    for seed in range(first_seed, first_seed + CASES):
        (folder / "case").mkdir()
        yield Case(seed, folder / "case")
        shutil.rmtree(folder / "case")


def test_a_perfect_forecast_scores_zero_or_is_refused(tmp_path):
    silent = 0
    for case in cases(tmp_path, 0):
        scores, said = case.outcome()
        if scores is not None:
            assert not said, case
            silent += 1
            assert scores.size * 2 == case.forecast.size, case
            assert np.abs(scores).max() < 0.01, case
    # Refusing everything would pass the above.
    assert silent > 0.7 * CASES


def test_one_shifted_label_is_an_error(tmp_path):
    """But for a time or a station that now has no observation: that is NaN, and never a number."""
    for case in cases(tmp_path, 10**6):
        name = case.shift_one_label()
        scores, said = case.outcome()
        if scores is not None:
            may_lack = {"start", "step", "time"} | (
                set() if case.gridded else {"wmo_id", "lat", "lon"}
            )
            assert name in may_lack and "has nothing for" in said, case
            assert np.isnan(scores).any() and not (np.abs(scores) > 0.01).any(), case

"""The five UCI regression sets, split as in the EPICSCORE paper."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

TARGETS = {
    "airfoil": "sound_pressure",
    "concrete": "strength",
    "winered": "quality",
    "cycle": "PE",
    "bike": "cnt",
}


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray


class Parts(NamedTuple):
    train: Rows
    calibration: Rows
    test: Rows


def load(name: str) -> Rows:
    """Read `uci/NAME.csv` from the folder that FASTUQ_DATA names."""
    folder = Path(os.environ.get("FASTUQ_DATA", "../shared/data"))
    path = folder / "uci" / f"{name}.csv"
    if not path.is_file():
        raise SystemExit(f"{path} is absent: point FASTUQ_DATA at the folder that holds uci/")
    table = pd.read_csv(path)
    if name == "bike":
        table = _bike_competition_rows(table)
    target = table.pop(TARGETS[name])
    return Rows(table.to_numpy(float), target.to_numpy(float))


def seed(repeat: int) -> int:
    """The seed of one repeat. The first 50 are the paper's."""
    return int(np.random.RandomState(45).randint(0, 2**31 - 1, size=repeat + 1)[-1])


def split(rows: Rows, seed: int, calibration_seed: int | None = None) -> Parts:
    """40 % to train, 40 % to calibrate and 20 % to test."""
    rest, test = train_test_split(np.arange(len(rows.y)), test_size=0.2, random_state=seed)
    second_seed = seed if calibration_seed is None else calibration_seed
    train, calibration = train_test_split(rest, test_size=0.5, random_state=second_seed)
    return Parts(*(Rows(rows.X[part], rows.y[part]) for part in (train, calibration, test)))


def _bike_competition_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The first 19 days of each month, in physical units, as the paper uses them."""
    date = pd.to_datetime(table.dteday, format="%m/%d/%y")
    weather = table[["temp", "atemp", "hum", "windspeed"]] * [41, 50, 100, 67]
    kinds = pd.get_dummies(table[["season", "weathersit"]].astype("category"))
    clock = pd.DataFrame(
        {"hour": table.hr, "day": date.dt.dayofweek, "month": date.dt.month, "year": table.yr}
    )
    columns = [table[["holiday", "workingday"]], weather, kinds, clock, table.cnt]
    return pd.concat(columns, axis=1)[date.dt.day <= 19]

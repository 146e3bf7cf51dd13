"""The station task: ensembles of networks correct the mean of eight temperature forecasts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from networks import Networks, normal, standardise
from study import DATA

import fastuq as fq

MODELS = ["CMCG", "ETA", "GASP", "GFS", "JMA", "NGPS", "TCWB", "UKMO"]
TRAINING_DATES = 36
MEMBERS = 10


@dataclass
class Task:
    """The target is the error of the models' mean, standardised; `scale` is its unit in K."""

    x: torch.Tensor
    y: torch.Tensor
    train: np.ndarray
    test: np.ndarray
    scale: float


def load(quick: bool, shuffle: bool, seed: int) -> Task:
    """Test on the last dates or, with `shuffle`, on as many cases drawn from all dates."""
    table = pd.read_csv(DATA / "stations" / "srft.csv", na_values={"elevation": -9999})
    forecasts = table[MODELS].to_numpy()
    mean = forecasts.mean(axis=1)
    site = table.latitude, table.longitude, table.elevation.fillna(0), table.elevation.isna()
    x = np.column_stack([mean, forecasts.std(axis=1), forecasts - mean[:, None], *site])
    error = table.observation.to_numpy() - mean
    known = table.date.rank(method="dense") <= TRAINING_DATES
    if shuffle:
        known = np.random.default_rng(seed).permutation(known)
    train, test = np.flatnonzero(known), np.flatnonzero(~known)[:: 6 if quick else 1]
    return Task(standardise(x, train), standardise(error, train), train, test, error[train].std())


def predict(model: Networks, x: torch.Tensor) -> list[fq.Normal]:
    """One forecast, (network, case), for each ensemble among the networks."""
    mu, sigma = (part.split(MEMBERS) for part in normal(model.predict(x)))
    return [fq.Normal(*pair) for pair in zip(mu, sigma, strict=True)]

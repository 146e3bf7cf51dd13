"""The base model of the regression context: a 64-32-16 network."""

import copy
import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from torch import nn

BATCH = 35
PATIENCE = 30


class Habits(NamedTuple):
    """Three things that the paper's code does, each of which weakens the network."""

    # Predict in training mode, so that predictions are random.
    dropout: bool = False
    # Validate in training mode, on shuffled batches of which the last is short, and keep the last
    # weights. A lucky epoch can then be hard to beat, which lowers the rate and ends training.
    noisy_stopping: bool = False
    # Start with weights larger by √2, the output layer's too, and with random biases.
    wide_start: bool = False


class Regressor:
    def __init__(self, features: int, seed: int, epochs: int, habits: Habits) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        self.epochs, self.habits = epochs, habits
        layers = []
        sizes = itertools.pairwise([features, 64, 32, 16])
        for (inputs, outputs), dropout in zip(sizes, [0.2, 0.1, 0.05], strict=True):
            layers += [self._linear(inputs, outputs), nn.BatchNorm1d(outputs)]
            layers += [nn.ReLU(), nn.Dropout(dropout)]
        self.network = nn.Sequential(*layers, self._linear(16, 1))

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Regressor":
        """Train on from the present weights, until the loss on 30 % of the rows stops falling."""
        self.x_scaler, self.y_scaler = StandardScaler(), MinMaxScaler()
        inputs = torch.tensor(self.x_scaler.fit_transform(X)).float()
        targets = torch.tensor(self.y_scaler.fit_transform(y[:, None])).float()
        held, training = torch.randperm(len(y)).tensor_split([round(0.3 * len(y))])
        optimiser = torch.optim.Adamax(self.network.parameters(), lr=0.01, weight_decay=0.001)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=10)
        noisy = self.habits.noisy_stopping

        def loss(rows: torch.Tensor) -> torch.Tensor:
            return nn.functional.smooth_l1_loss(self.network(inputs[rows]), targets[rows])

        best, least, best_epoch = self.network, np.inf, 0
        for epoch in range(self.epochs):
            self.network.train()
            for batch in self._batches(training):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
            self.network.train(noisy)
            error = np.mean(
                [loss(rows).item() for rows in (self._batches(held) if noisy else [held])]
            )
            schedule.step(error)
            if error < least:
                best, least, best_epoch = copy.deepcopy(self.network), error, epoch
            elif epoch - best_epoch == PATIENCE:
                break
        if not noisy:
            self.network = best
        return self

    @torch.no_grad()
    def predict(self, X: np.ndarray) -> np.ndarray:
        # A copy, since a pass in training mode moves the batch statistics.
        network = copy.deepcopy(self.network).train(self.habits.dropout)
        scaled = network(torch.tensor(self.x_scaler.transform(X)).float())
        return self.y_scaler.inverse_transform(scaled.double().numpy())[:, 0]

    def _batches(self, rows: torch.Tensor) -> list[torch.Tensor]:
        rows = rows[torch.randperm(len(rows))]
        if self.habits.noisy_stopping:  # Batch normalisation cannot take a lone row.
            return [batch for batch in rows.split(BATCH) if len(batch) > 1]
        return list(rows.tensor_split(max(len(rows) // BATCH, 1)))

    def _linear(self, inputs: int, outputs: int) -> nn.Linear:
        layer = nn.Linear(inputs, outputs)
        nn.init.xavier_normal_(layer.weight, gain=math.sqrt(2) if self.habits.wide_start else 1)
        if not self.habits.wide_start:
            nn.init.zeros_(layer.bias)
        return layer

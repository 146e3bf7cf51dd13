"""The base model of the regression context: a 64-32-16 network."""

import copy
import itertools

import numpy as np
import torch
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from torch import nn


class Regressor:
    def __init__(self, features: int, seed: int, epochs: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        layers = []
        sizes = itertools.pairwise([features, 64, 32, 16])
        for (inputs, outputs), dropout in zip(sizes, [0.2, 0.1, 0.05], strict=True):
            layers += [_linear(inputs, outputs), nn.BatchNorm1d(outputs)]
            layers += [nn.ReLU(), nn.Dropout(dropout)]
        self.network, self.epochs = nn.Sequential(*layers, _linear(16, 1)), epochs

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Regressor":
        """Train on from the present weights, and keep those that validate best."""
        self.x_scaler, self.y_scaler = StandardScaler(), MinMaxScaler()
        inputs = torch.tensor(self.x_scaler.fit_transform(X)).float()
        targets = torch.tensor(self.y_scaler.fit_transform(y[:, None])).float()
        held, training = torch.randperm(len(y)).tensor_split([round(0.3 * len(y))])
        optimiser = torch.optim.Adamax(self.network.parameters(), lr=0.01, weight_decay=0.001)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=10)

        def loss(rows: torch.Tensor) -> torch.Tensor:
            return nn.functional.smooth_l1_loss(self.network(inputs[rows]), targets[rows])

        best, least, best_epoch = self.network, np.inf, 0
        for epoch in range(self.epochs):
            self.network.train()
            for batch in training[torch.randperm(len(training))].tensor_split(len(training) // 35):
                optimiser.zero_grad()
                loss(batch).backward()
                optimiser.step()
            self.network.eval()
            error = loss(held).item()
            schedule.step(error)
            if error < least:
                best, least, best_epoch = copy.deepcopy(self.network), error, epoch
            elif epoch - best_epoch == 30:
                break
        self.network = best
        return self

    @torch.no_grad()
    def predict(self, X: np.ndarray, *, dropout: bool = False) -> np.ndarray:
        """With `dropout` the network stays in training mode, so its predictions are random."""
        network = copy.deepcopy(self.network).train(dropout)
        scaled = network(torch.tensor(self.x_scaler.transform(X)).float())
        return self.y_scaler.inverse_transform(scaled.double().numpy())[:, 0]


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer

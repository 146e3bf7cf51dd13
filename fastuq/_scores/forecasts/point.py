"""A plain array as a forecast, for conformal calibration."""

from __future__ import annotations

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._scores.compute.view import Pair, View


class PointView(View):
    """Single values, with no spread."""

    kind = "plain array"

    def __init__(self, context: Context, values: Array) -> None:
        self.values = context.wide("forecast", values)

    @property
    def moments(self) -> Pair:
        return self.values, np.broadcast_to(0.0, self.values.shape)

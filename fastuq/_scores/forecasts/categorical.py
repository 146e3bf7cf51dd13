"""Probabilities of classes."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context, Parameter
from fastuq._labels.arguments import Held
from fastuq._scores.compute.view import Pair, View, special, sum_members, wide
from fastuq._scores.forecasts.forecast import Forecast


class ClassView(View):
    HAS_MEMBERS = True

    def __init__(
        self, context: Context, probabilities: Array, posterior: Array | None = None
    ) -> None:
        self.probabilities, self._ascending = _normalised(context, "probabilities", probabilities)
        self.masses = None if posterior is None else _normalised(context, "posterior", posterior)[0]

    @cached_property
    def moments(self) -> Pair:
        """Classes have no mean or spread. The top probability and the entropy stand for them."""
        return self._ascending[..., -1], sum_members(special().entr(self._ascending))

    def more_probable(self, probability: Array) -> Array:
        """The total of the probabilities above this one, added up from the largest down."""
        total = 0 * probability
        for column in np.moveaxis(self._ascending, -1, 0)[::-1]:
            total = total + column * (column > probability)
        return total


def _normalised(context: Context, name: str, probabilities: Array) -> Pair:
    """Probabilities that sum to 1, and the same in ascending order."""
    p = wide(context.checked(Parameter(name, least=0), probabilities))
    ascending = np.sort(p, axis=-1)
    total = sum_members(ascending)[..., None]
    total = np.where(context.invalid(name, total == 0), np.nan, total)
    return p / total, ascending / total


class Categorical(Forecast[Held]):
    """Class probabilities along `dim`, for conformal label sets."""

    KIND = "Categorical"
    PARAMETERS = (Parameter("probabilities", least=0),)
    _VIEW = ClassView
    _OPTIONS = ("dim",)
    probabilities: Held

    def __init__(self, probabilities: Held, dim: Hashable) -> None:
        self._hold(probabilities)
        self.dim = self._resolve(dim)
        self._split(self.dim)

"""The views under their earlier names, until their callers use `Blueprint.view`."""
# ruff: noqa

from fastuq._core.parameters import Context
from fastuq._core.view import FLOOR, View, pick
from fastuq._forecasts import Normal, NormalInverseGamma
from fastuq._forecasts.band import BandView
from fastuq._forecasts.base import Blueprint
from fastuq._forecasts.categorical import ClassView
from fastuq._forecasts.mixture import MixtureView
from fastuq._forecasts.point import PointView
from fastuq._forecasts.samples import SamplesView

NormalView = lambda context, **arrays: Blueprint(Normal).view(context, arrays)
EvidentialView = lambda context, **arrays: Blueprint(NormalInverseGamma).view(context, arrays)

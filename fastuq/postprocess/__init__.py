"""Calibrated distributions from raw ensembles, by a regression at every point.

model = postprocess.Emos("logistic", censor=(0, None)).fit(fq.Samples(past), obs, dim="time")
rain = model.predict(fq.Samples(today))
members = postprocess.couple(rain, fq.Samples(today))
"""

from fastuq.postprocess._coupling import couple
from fastuq.postprocess._emos import Emos, load

__all__ = ["Emos", "couple", "load"]

import pytest

from fastuq.conformal._models import MODELS


@pytest.fixture(scope="module", params=list(MODELS))
def name(request):
    """Each built-in score model whose library is installed."""
    if library := MODELS[request.param].library:
        pytest.importorskip(library)
    return request.param


def fit_model(name, X, s, *, seed=0, threads=None):
    return MODELS[name].fit(X, s, seed, threads)

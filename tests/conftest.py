import os

import numpy as onp
import pytest

import minigluon as mx


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keep the tests' kernels out of the user's cache, in one that the run's workers share."""
    own = tmp_path_factory.getbasetemp()
    run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ.setdefault("MINIGLUON_CACHE_DIR", str(run / "kernels"))


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


@pytest.fixture
def rng():
    return onp.random.default_rng(0)


@pytest.fixture(params=[False, True], ids=["eager", "hybridized"])
def hybridize(request):
    return request.param

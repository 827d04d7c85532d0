import os
import zlib

import numpy as onp
import pytest

import minigluon as mx
from minigluon.backends.cpu.kernels.target import current_target


def pytest_addoption(parser):
    parser.addoption("--every-target", action="store_true", help="run all kernel tests on each")


def pytest_collection_modifyitems(config, items):
    """Emulation takes long to compile, so other CPUs' targets get a third of the cases.

    So does the operator table on a GPU.
    """

    def is_kept(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        target = params.get("target")
        is_foreign = isinstance(target, str) and target != current_target().name
        is_foreign |= "case" in params and "gpu" in item.fixturenames
        return not is_foreign or zlib.crc32(item.name.encode()) % 3 == 0

    if not config.getoption("--every-target"):
        config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
        items[:] = filter(is_kept, items)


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

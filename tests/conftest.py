import os
from importlib import import_module
from pathlib import Path

import pytest
import torch

from support.kaldi import Kaldi
from support.on_gpu import Gpu, SimulatedGpu


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, and so do all files that need the trained recognizer."""
    sharing = {item.path for item in items if "trained" in item.fixturenames}
    for item in items:
        name = "trained" if item.path in sharing else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(name))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")
        torch.backends.cuda.matmul.allow_tf32 = False  # an earlier test may have trained


def pytest_runtest_logreport(report):
    """A GPU's time may run out before the summary is printed."""
    if report.failed and "cuda" in report.keywords:
        print(f"\n{report.longreprtext}", flush=True)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUBBUB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of corpora and of Kaldi's answers."""
    if not os.environ.get("HUBBUB_DATA"):
        pytest.skip("set HUBBUB_DATA to the folder of test corpora and Kaldi fixtures")
    return Path(os.environ["HUBBUB_DATA"]).resolve()


@pytest.fixture(scope="session")
def fixtures(data):
    return data / "kaldi" / "fixtures"


@pytest.fixture(scope="session")
def pyg():
    try:
        return import_module("torch_geometric")
    except AttributeError:
        if hasattr(torch.jit, "script"):
            raise
        pytest.skip("this PyG needs TorchScript, which this torch lacks")


@pytest.fixture(scope="session")
def kaldi():
    """Runs Kaldi's own programs."""
    if not os.environ.get("HUBBUB_KALDI"):
        pytest.skip("set HUBBUB_KALDI to the folder of Kaldi's programs")
    return Kaldi(Path(os.environ["HUBBUB_KALDI"]).resolve())


@pytest.fixture
def simulated(monkeypatch, tmp_path_factory):
    return SimulatedGpu(monkeypatch, tmp_path_factory.mktemp("gpu"))


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request):
    return Gpu() if request.param == "real" else request.getfixturevalue("simulated")

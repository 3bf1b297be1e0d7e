"""Configures pytest and defines the fixtures that all the tests share."""

import gc
import os
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest
import torch
from support import ROOT


def pytest_configure():
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)
        # The commands that a test runs must leave the other core to the other worker. Snakemake
        # sets each job's threads itself, so those at least must not spin while they are idle.
        os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}


def pytest_collection_finish():
    gc.freeze()  # Each collection of garbage would otherwise search all of the imported libraries.


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    """Run the test in an empty folder, and afterwards unload the modules imported from there."""
    monkeypatch.chdir(tmp_path)
    before = set(sys.modules)
    yield
    # Another test may write a module of the same name.
    for name in sys.modules.keys() - before:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(
            str(tmp_path)
        ):
            del sys.modules[name]


@pytest.fixture(scope="session")
def real_data():
    """Return the folder that holds the real datasets, or skip the test if there is none."""
    folder = Path(os.environ.get("ROBUSTLENS_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set ROBUSTLENS_TEST_DATA to a folder with CIFAR-10, Imagenette and Imagewoof")
    return folder.resolve()


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    """Serve the files in `server.folder` at `server.url`, on the loopback interface."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path_factory.mktemp("served")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http:
        Thread(target=http.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{http.server_port}")
        http.shutdown()

"""The tests of a file share its hosts and run in order."""

import fcntl
import os
import signal

import harness
import pytest


@pytest.fixture(scope="session", autouse=True)
def the_lab():
    if os.geteuid() != 0:
        pytest.exit("the lab needs root, to make network namespaces and run hosts in them", 2)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open("/run/kbs-lab.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pytest.exit("another run is using the lab", 2)
        harness.lab("build", harness.VERSION)
        if folder := os.environ.get("KBS_LAB_CONTAINERD"):
            harness.serve_containerd(folder)
        yield


@pytest.fixture(scope="module")
def new_site(tmp_path_factory):
    """Replaces the lab's hosts with bare ones, and returns a Site for them. `spare` hosts start too."""

    def make(masters=("m1",), workers=(), spare=(), **settings):
        harness.lab("stop")
        harness.RENUMBERED.clear()
        harness.start(*masters, *workers, *spare)
        return harness.Site(tmp_path_factory.mktemp("site"), masters, workers, **settings)

    yield make
    if not os.environ.get("KEEP_LAB"):
        harness.lab("stop")

import contextlib
import sys

import pytest

from tests.cgroups import empty_cgroup


@pytest.fixture
def scratch_cgroup(request):
    # It outlives the test, whose daemon puts processes in it until it is stopped.
    stack = contextlib.ExitStack()
    request.node.getparent(pytest.Module).addfinalizer(stack.close)
    try:
        return stack.enter_context(empty_cgroup())
    except OSError as error:
        pytest.skip(f"cannot create a cgroup: {error}")


@pytest.fixture(params=["cgroup", "subreaper", "session"])
def containment(request):
    """(its name, the arguments to `host.start` that bring it about)."""
    if sys.platform != "linux":
        return ("session", {}) if request.param == "session" else pytest.skip("Linux only")
    if request.param == "cgroup":
        return "cgroup", {"AXSUPERVISOR_CGROUP": str(request.getfixturevalue("scratch_cgroup"))}
    # With this limit lowered it cannot serve as a tag, which leaves the way that macOS uses.
    return request.param, {"wrapper": ["prlimit", "--locks=1000"]} if request.param == "session" else {}

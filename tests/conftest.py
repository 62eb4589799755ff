import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from hetsim.cli.main import dispatch
from hetsim.core.errors import DeviceError
from hetsim.core.system.files import load_system
from hetsim.core.system.parameters import assign
from hetsim.opencl.machine import Machine, open_machine
from hetsim.opencl.runtime import Runtime

# Every run tries the same examples. `--hypothesis-profile thorough` tries many more, and new ones.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("seeded"), derandomize=False, max_examples=2000
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests away from the user's calibrations."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("COLUMNS", raising=False)
        patch.setenv("HETSIM_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="module", autouse=True)
def home_of_its_own(tmp_path_factory):
    """The profiles and features that one file's tests keep must not change another's answers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HETSIM_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def real_machine():
    try:
        return open_machine()
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def machine(real_machine):
    """Both roles, for checking results. One device plays both if there is no other."""
    lead = real_machine.lead
    runtimes = {
        kind: real_machine.runtimes.get(kind) or Runtime(lead.device, lead.handle)
        for kind in ("gpu", "cpu")
    }
    return Machine(runtimes)


@pytest.fixture(scope="session")
def round_system():
    """A 10 GB/s link and a 1 TFLOP/s GPU with no overheads, with any parameters changed."""
    system = load_system(Path(__file__).parent / "data" / "round.toml")

    def changed(settings=None):
        return assign(system, settings or {})

    return changed


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process; returns the exit status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hetsim", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            dispatch()
        return stopped.value.code, *capsys.readouterr()

    return run

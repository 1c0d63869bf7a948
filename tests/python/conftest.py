"""Puts the package under test on the path, and this process into the sandbox."""

import os
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "client/python"
sys.path.insert(0, str(PACKAGE))


@pytest.fixture
def box(sandbox, build, monkeypatch):
    """The sandbox, set up so that this process and its children can open runs in it."""
    plain = build / "lib/libofframp_plain.so"  # see CMakeLists.txt
    library = plain if plain.exists() else build / "lib/libofframp.so"
    sandbox.env |= {"OFFRAMP_LIBRARY": str(library), "PYTHONPATH": str(PACKAGE)}
    for name in set(os.environ) - set(sandbox.env):
        monkeypatch.delenv(name)
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    # mpi4py's wheel holds a module for each MPI, and both of Debian's may be installed.
    sandbox.env["MPI4PY_MPIABI"] = "openmpi"
    monkeypatch.chdir(sandbox.dir)
    return sandbox

"""Finds the library and the programs that belong to this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

_PACKAGED = Path(__file__).parent / "prefix"


def library() -> str:
    """OFFRAMP_LIBRARY, else the wheel's own, else a name for the dynamic loader to look up."""
    packaged = _PACKAGED / "lib/libofframp.so"
    return os.environ.get("OFFRAMP_LIBRARY") or str(
        packaged if packaged.exists() else packaged.name
    )


def run_command() -> NoReturn:
    """Becomes the `offramp` command that goes with the library."""
    override = os.environ.get("OFFRAMP_LIBRARY")
    command = (Path(override).resolve().parent.parent if override else _PACKAGED) / "bin/offramp"
    # Python ignores these, and whatever `offramp run` starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(command, [str(command), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"offramp: cannot run {command}: {error.strerror}")

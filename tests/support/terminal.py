"""A command on a pseudo-terminal, as a person would run it."""

import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

from support.sandbox import TIMEOUT_S, wait_until

COLOUR = re.compile(r"\x1b\[\d+m")


class Terminal:
    def __init__(self, sandbox, *command, columns=80, rows=24, env=None):
        self.master, self.slave = pty.openpty()
        self.resize(columns, rows)
        self.received = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            cwd=sandbox.dir,
            env=sandbox.env | {"TERM": "xterm", "NO_COLOR": ""} | (env or {}),
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
        )

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def text(self):
        """All that it has printed."""
        with contextlib.suppress(OSError):
            while select.select([self.master], [], [], 0)[0]:
                self.received += os.read(self.master, 65536)
        return self.received.decode(errors="replace")

    def wait_for(self, words):
        wait_until(lambda: words in COLOUR.sub("", self.text()), f"the terminal to show {words!r}")

    def type(self, keys):
        os.write(self.master, keys.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self.master)[3] & termios.ECHO)

    def finish(self):
        """Returns the exit status."""
        wait_until(lambda: (self.text(), self.process.poll())[1] is not None, "its end", TIMEOUT_S)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(repr(self.text()[-4000:]))
        os.close(self.master)
        os.close(self.slave)


def offramp_on_terminal(sandbox, *arguments, **options):
    return Terminal(sandbox, sandbox.bin / "offramp", *arguments, **options)

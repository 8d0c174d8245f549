"""Puts the `tutti` command, which lies inside the package, on PATH."""

import os
import signal
import sys
from importlib.resources import files


def main() -> None:
    # Python ignores these two, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    command = str(files("tutti") / "bin" / "tutti")
    os.execv(command, [command, *sys.argv[1:]])

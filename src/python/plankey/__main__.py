"""The plankey command."""

import os
import signal
import sys

from plankey import _core


def main() -> int:
    """Runs the command as the executable would run, with the signals that Python changed reset."""
    # A SIGINT that the parent ignores, as a shell does for a background job, stays ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _core.run_command(b"plankey", *map(os.fsencode, sys.argv[1:]))


if __name__ == "__main__":
    sys.exit(main())

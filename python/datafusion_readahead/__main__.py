"""The shell, which the wheel installs as `datafusion-readahead`."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler only sets a flag, which nothing would look at until the shell ends.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.shell(sys.argv)


if __name__ == "__main__":
    sys.exit(main())

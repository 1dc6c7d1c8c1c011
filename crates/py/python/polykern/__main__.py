"""The `polykern` command. `python -m polykern` runs it too."""

from __future__ import annotations

import signal
import sys

from . import _native


def main() -> int:
    # Python would hold Ctrl-C back until the native code returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())

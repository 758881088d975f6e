"""The command `snug`: Python gives its process over to the program that the package carries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program inherits what is ignored.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(__file__).with_name("snug")
    try:
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"snug: cannot start {program}: {error.strerror}")


if __name__ == "__main__":
    main()

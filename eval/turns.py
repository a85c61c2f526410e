"""The turns task alone. It takes the options of `riley eval`."""

import sys

from riley.cli import main

if __name__ == "__main__":
    main(["eval", "--tasks", "turns", *sys.argv[1:]])

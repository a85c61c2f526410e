"""How distinct the emotions are. It takes the options of `riley eval`."""

import sys

from riley.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])

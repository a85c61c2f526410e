"""The OpenAI-compatible server. It takes the options of `riley serve`."""

import sys

from riley.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])

"""Runs GRPO, and saves this process's own weights into the folder that is the first argument."""

import os
import sys
from pathlib import Path

from riley.checkpoint import encode_weights
from riley.cli import main
from riley.training.runs import Bookkeeper


def save(bookkeeper, *arguments, **options):
    path = Path(sys.argv[1], f"{os.environ['RANK']}.safetensors")
    path.write_bytes(encode_weights(bookkeeper._neurons.state_dict()))


if __name__ == "__main__":
    Bookkeeper.on_train_end = save
    main(["train", "grpo", *sys.argv[2:]])

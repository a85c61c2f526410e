"""The 29 regions, and giving each cluster one of them."""

from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from riley.config.yaml_files import parse_yaml

REGIONS: dict[str, list[int]] = parse_yaml(Path(__file__).with_name("regions.yaml").read_bytes())
NAMES = list(REGIONS)
COORDINATES = np.array(list(REGIONS.values()), dtype=float)


def assign(centres: NDArray, method: Literal["optimal", "greedy"]) -> NDArray:
    """One to one: with the least total distance, or with each cluster in turn taking the nearest that is free."""
    distances = cdist(centres, COORDINATES)
    if method == "optimal":
        return linear_sum_assignment(distances)[1]
    regions = []
    for row in distances:
        regions.append(row.argmin())
        distances[:, regions[-1]] = np.inf
    return np.array(regions)

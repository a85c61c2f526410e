"""From embeddings to regions: scaling, three principal components, 29 clusters, and a region for each."""

import itertools
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, model_validator
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin
from sklearn.preprocessing import StandardScaler

from riley.atlas.regions import NAMES, assign
from riley.config import Settings
from riley.errors import RileyError, located
from riley.store import read_versioned, write_json

MAP_FORMAT = 1
AXES = 3
OTHER_SEEDS = 5


class BrainMap(Settings):
    """The contents of map.json."""

    format_version: int = MAP_FORMAT
    encoder: str
    encoder_identity: str
    assignment: Literal["optimal", "greedy"]
    seed: int
    variance: list[float]  # each axis's share
    mean: list[float]
    scale: list[PositiveFloat]
    axes: list[list[float]]
    centres: list[tuple[float, float, float]]
    named: list[str]  # each centre's region

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        widths = set(map(len, (self.mean, self.scale, *self.axes)))
        if (
            len(widths) > 1
            or len(self.axes) != AXES
            or len(self.centres) != len(NAMES)
            or sorted(self.named) != sorted(NAMES)
        ):
            raise RileyError("its axes and centres do not fit each other")
        return self

    @classmethod
    def fit(
        cls, embeddings: NDArray, encoder: str, identity: str, assignment: Literal["optimal", "greedy"], seed: int
    ) -> Self:
        scaler = StandardScaler().fit(embeddings)
        pca = PCA(AXES, random_state=seed)
        centres = _centres(pca.fit_transform(scaler.transform(embeddings)), seed)
        named = [NAMES[region] for region in assign(centres, assignment)]
        found = {"variance": pca.explained_variance_ratio_, "mean": scaler.mean_, "scale": scaler.scale_}
        lists = {
            name: array.tolist() for name, array in (found | {"axes": pca.components_, "centres": centres}).items()
        }
        return cls(encoder=encoder, encoder_identity=identity, assignment=assignment, seed=seed, named=named, **lists)

    @classmethod
    def load(cls, path: Path) -> Self:
        values = read_versioned(path, MAP_FORMAT)
        with located(path):
            return cls.parse(values)

    def save(self, path: Path) -> None:
        write_json(path, self.model_dump())

    def points(self, embeddings: NDArray) -> NDArray:
        weights = np.array(self.axes) / self.scale
        return embeddings @ weights.T - weights @ self.mean

    def regions(self, points: NDArray) -> NDArray:
        return self._numbers()[pairwise_distances_argmin(points, np.array(self.centres))]

    def kept_under_flips(self, points: NDArray) -> NDArray:
        """For each point, the share of the seven mirror images of the axes in which its region is the same."""
        _, *flips = itertools.product((1, -1), repeat=AXES)
        moved = np.array([assign(np.array(self.centres) * flip, self.assignment) for flip in flips])
        return (moved == self._numbers()).mean(axis=0)[pairwise_distances_argmin(points, np.array(self.centres))]

    def kept_under_seeds(self, points: NDArray) -> tuple[NDArray, float]:
        """The same for other seeds of the clustering, and how alike those clusters are, whatever they are called."""
        fits = (_centres(points, (self.seed + step) % 2**32) for step in range(1, OTHER_SEEDS + 1))
        others = [assign(centres, self.assignment)[pairwise_distances_argmin(points, centres)] for centres in fits]
        own = self.regions(points)
        return np.equal(others, own).mean(axis=0), float(np.mean([adjusted_rand_score(own, o) for o in others]))

    def _numbers(self) -> NDArray:
        return np.array(list(map(NAMES.index, self.named)))


def _centres(points: NDArray, seed: int) -> NDArray:
    return KMeans(len(NAMES), n_init=10, random_state=seed).fit(points.astype(float)).cluster_centers_

"""Whether replies under the same dial lie near each other."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import NearestNeighbors

NEIGHBOURS = 5


def neighbour_purity(vectors: NDArray, labels: ArrayLike, conversations: ArrayLike | None = None) -> NDArray:
    """For each reply, the share of its five nearest neighbours, by cosine, that have its label.

    Given `conversations`, replies to the same one do not count as neighbours. Without, it is the paper's plain
    kind, which rewards ignoring the message: a relevant reply's neighbours are the other replies to it.
    """
    labels = np.asarray(labels)
    return (labels[_neighbours(vectors, conversations)] == labels[:, None]).mean(axis=1)


def confusion(vectors: NDArray, labels: NDArray, conversations: ArrayLike) -> NDArray:
    """For each label, the shares of its replies' neighbours' labels. The diagonal is its purity."""
    return confusion_matrix(
        labels.repeat(NEIGHBOURS), labels[_neighbours(vectors, conversations)].ravel(), normalize="true"
    )


def _neighbours(vectors: NDArray, conversations: ArrayLike | None) -> NDArray:
    groups = np.arange(len(vectors)) if conversations is None else np.asarray(conversations)
    largest_group = np.unique(groups, return_counts=True)[1].max()
    search = NearestNeighbors(n_neighbors=NEIGHBOURS + largest_group, metric="cosine").fit(vectors)
    candidates = search.kneighbors(vectors, return_distance=False)
    outsiders_first = np.argsort(groups[candidates] == groups[:, None], axis=1, kind="stable")
    return np.take_along_axis(candidates, outsiders_first[:, :NEIGHBOURS], axis=1)

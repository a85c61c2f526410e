"""A direction for each emotion word at each of some layers, and the file that holds them.

Shape suffixes: W words, L layers, H hidden size, T tokens, C components.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import normalize

from riley.config import Settings
from riley.errors import RileyError, located, quote, suggest
from riley.store import atomic_write, parse_versioned
from riley.text import folded
from riley.vectors.subject import Subject

VECTORS_FORMAT = 1
METADATA_KEY = "riley"
SHIPPED = Path(__file__).parent / "shipped"
# The paper reads at layer 33 of 60, and the work that it follows at two thirds.
USUAL_DEPTH = 0.6


class Origin(Settings):
    format_version: int = VECTORS_FORMAT
    model: str
    revision: str | None
    fingerprint: str
    layers: tuple[int, ...]
    layer_count: int
    corpus: str  # a hash of the stories that were read
    first_token: int
    pool: tuple[str, ...]  # the words, which are also what each vector is centred on
    stories: tuple[int, ...]  # read for each
    too_short: int
    components_removed: int = 0  # for everyday text


@dataclass(frozen=True)
class EmotionVectors:
    origin: Origin
    directions_WLH: Tensor
    centre_LH: Tensor  # the mean over all stories
    norms_L: Tensor  # a token's mean norm, which is the unit of a dose

    @property
    def words(self) -> list[str]:
        return list(self.origin.pool)

    def row(self, word: str) -> int:
        if (plain := folded(word)) not in self.origin.pool:
            raise RileyError(f"there is no vector for {quote(word)}{suggest(plain, self.words)}")
        return self.origin.pool.index(plain)

    def layer(self, number: int | None = None) -> int:
        """That layer, or by default the one nearest the usual depth."""
        layers = self.origin.layers
        if number is not None and number not in layers:
            raise RileyError(f"the vectors have no layer {number}, only {', '.join(map(str, layers))}")
        return number or usual_layer(layers, self.origin.layer_count)

    def column(self, number: int | None = None) -> int:
        return self.origin.layers.index(self.layer(number))

    def check_for(self, subject: Subject) -> None:
        if self.origin.fingerprint != subject.fingerprint:
            raise RileyError(
                f"these vectors are from {self.origin.model} at {self.origin.fingerprint[:8]}, "
                f"and mean nothing in {subject.source.name} at {subject.fingerprint[:8]}"
            )

    def component(self, number: int, layer: int | None = None) -> Tensor:
        """A principal component, counted from 1, which points to the word that lies furthest along it."""
        _, axes_CH = components(self.directions_WLH[:, self.column(layer)])
        if not 1 <= number <= len(axes_CH):
            raise RileyError(f"the components run from 1 to {len(axes_CH)}, so there is no {number}")
        return axes_CH[number - 1]

    def dosed(self, directions: Tensor, dose: float, layer: int | None = None) -> Tensor:
        return normalize(directions, dim=-1) * dose * self.norms_L[self.column(layer)]

    def save(self, path: str | Path) -> None:
        tensors = {"directions": self.directions_WLH, "centre": self.centre_LH, "norms": self.norms_L}
        contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
        with atomic_write(Path(path).expanduser()) as file:
            file.write(save(contiguous, {METADATA_KEY: self.origin.model_dump_json()}))

    @classmethod
    def load(cls, path: str | Path) -> "EmotionVectors":
        with located(path):
            try:
                with safe_open(Path(path).expanduser(), "pt") as file:
                    described = (file.metadata() or {})[METADATA_KEY]
                    origin = Origin.parse(parse_versioned(described, VECTORS_FORMAT))
                    directions, centre, norms = (file.get_tensor(name) for name in ("directions", "centre", "norms"))
            except FileNotFoundError:
                raise RileyError("no such file") from None
            except (SafetensorError, KeyError, OSError):
                raise RileyError("damaged, or not a file of emotion vectors") from None
            shape = (len(origin.pool), len(origin.layers), centre.shape[-1])
            if (directions.shape, centre.shape, norms.shape) != (shape, shape[1:], shape[1:2]):
                raise RileyError("its tensors do not fit its words and layers")
        return cls(origin, directions, centre, norms)

    @classmethod
    def shipped(cls, model: str) -> "EmotionVectors | None":
        return next((v for v in map(cls.load, sorted(SHIPPED.glob("*.safetensors"))) if v.origin.model == model), None)


def usual_layer(layers: Sequence[int], layer_count: int) -> int:
    return min(layers, key=lambda number: abs(number - USUAL_DEPTH * layer_count))


def cosines(centred_TLH: Tensor, directions_WLH: Tensor) -> Tensor:
    """By token, layer and word."""
    return torch.einsum("tlh,wlh->tlw", normalize(centred_TLH, dim=-1), normalize(directions_WLH, dim=-1))


def components(directions_WH: Tensor) -> tuple[Tensor, Tensor]:
    """Each word's score on each principal component, and the components."""
    centred_WH = directions_WH - directions_WH.mean(dim=0)
    axes_CH = torch.linalg.svd(centred_WH, full_matrices=False).Vh[: len(centred_WH) - 1]
    scores_WC = centred_WH @ axes_CH.T
    signs_C = scores_WC.gather(0, scores_WC.abs().argmax(dim=0, keepdim=True))[0].sign()
    return scores_WC * signs_C, axes_CH * signs_C[:, None]

"""What a server is told at start-up."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path

from riley.config import ServeConfig, Settings
from riley.state import State


class ServerSettings(Settings):
    """It holds only hashes of the keys, since vLLM's server processes get it through their environment."""

    module: Path
    name: str
    states: dict[str, State]  # by name
    judge: str | None = None
    default_state: State = {}
    api_key_hashes: tuple[str, ...] = ()
    swap_key_hashes: tuple[str, ...] = ()
    limits: ServeConfig = ServeConfig()

    @property
    def models(self) -> dict[str, State]:
        """Named states, for clients that can only choose a model."""
        return {f"{self.name}:{name}": state for name, state in self.states.items()}


def hash_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def has_key(authorization: str, hashes: Sequence[str]) -> bool:
    scheme, _, key = authorization.partition(" ")
    return scheme.lower() == "bearer" and any(secrets.compare_digest(hash_key(key), known) for known in hashes)

"""What the gateway needs of the server behind it."""

from collections.abc import Collection
from typing import Any, Protocol

from riley.engines.protocol import Continuation
from riley.neurons import Neurons
from riley.prompts import ChatFormat
from riley.state import State


class Backend(Protocol):
    @property
    def steerable_routes(self) -> Collection[str]: ...

    @property
    def chat(self) -> ChatFormat: ...

    async def start(self, app: Any, neurons: Neurons) -> None:
        """Get ready to steer with this module, or raise."""

    def with_state(self, body: dict[str, Any], state: State) -> dict[str, Any]:
        """The body that makes this server apply the state. Refuses options under which it would not."""

    async def score(self, continuation: Continuation) -> list[float]: ...

    async def load(self, neurons: Neurons) -> str:
        """Put these weights into use on every replica, while nothing runs, and return their SHA-256."""

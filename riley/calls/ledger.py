"""What a run has spent. It lives in the run's store, so that every process and every restart sees it."""

from contextlib import suppress

from pydantic import BaseModel, NonNegativeInt, ValidationError

from riley.config.endpoints import BudgetConfig, EndpointConfig
from riley.errors import RileyError
from riley.store import Store

SPENT = "spent"
# What a server's chat template may add to a request.
TEMPLATE_TOKENS = 128


class LimitReached(RileyError):
    """The next call could pass the spending limit."""


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt
    completion_tokens: NonNegativeInt | None = None


class _Billed(BaseModel):
    usage: _Usage
    object: str = ""


class Ledger:
    """A call is charged the most that it could cost before it is made, and its real cost afterwards.

    So no number of processes can pass the limit together, and a call that a kill leaves in doubt stays charged.
    """

    def __init__(self, store: Store, budget: BudgetConfig, endpoint: EndpointConfig) -> None:
        if budget.max_cost is not None and endpoint.cost(1, 1) is None:
            raise RileyError(f"budget.max_cost needs an input_price and an output_price for {endpoint.model}")
        self._store = store
        self._budget = budget
        self._endpoint = endpoint

    def hold(self, call: str, body: bytes) -> None:
        """Charge for a call, unless that is done already."""
        # No token is shorter than a byte.
        prompt = len(body) + TEMPLATE_TOKENS
        charge = self._charge(prompt, self._endpoint.max_tokens)
        with self._store.transaction():
            if self._store.get(f"hold-{call}"):
                return
            spent = self._spent()
            for name, amount in spent.items():
                limit = getattr(self._budget, f"max_{name}")
                if limit is not None and amount + charge[name] > limit:
                    raise LimitReached(
                        f"the spending limit is reached: {amount:,.10g} of budget.max_{name} {limit:,.10g} is used, "
                        "and the next call could pass it. Nothing is lost: raise the limit, and run this again"
                    )
            self._store.put(f"hold-{call}", charge)
            self._store.put(SPENT, {name: amount + charge[name] for name, amount in spent.items()})

    def settle(self, call: str, completion: str | bytes) -> None:
        """A call whose answer has no bill stays charged at the most that it could cost."""
        with suppress(ValidationError):
            billed = _Billed.model_validate_json(completion)
            written = 0 if billed.object == "list" else billed.usage.completion_tokens  # embeddings write nothing
            if written is not None:
                self._settle(call, billed.usage.prompt_tokens, written)

    def refund(self, call: str) -> None:
        self._settle(call, 0, 0)

    def _settle(self, call: str, input_tokens: int, output_tokens: int) -> None:
        charge = self._charge(input_tokens, output_tokens)
        with self._store.transaction():
            if held := self._store.get(f"hold-{call}"):
                self._store.delete(f"hold-{call}")
                self._store.put(SPENT, {k: round(v + charge[k] - held[k], 12) for k, v in self._spent().items()})

    def _spent(self) -> dict[str, float]:
        return self._store.get(SPENT) or self._charge(0, 0)

    def _charge(self, input_tokens: int, output_tokens: int) -> dict[str, float]:
        return {"tokens": input_tokens + output_tokens, "cost": self._endpoint.cost(input_tokens, output_tokens) or 0}

"""The methods of one evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from riley.engines.opening import Engines
from riley.errors import RileyError
from riley.evaluation.bench import Bench
from riley.evaluation.methods.method import STRENGTHS, EngineVariant, Method
from riley.evaluation.methods.outside import outside_method
from riley.evaluation.methods.prompting import prompts
from riley.neurons import Neurons
from riley.store import Store
from riley.vectors.steering import scaled


def base_variant(engines: Engines, store: Store, any_module: Neurons) -> EngineVariant:
    """With no state, whichever engine is up will do."""
    return EngineVariant(
        "base", lambda: engines.current or engines.under(any_module), store, lambda messages, state: (messages, {})
    )


def lineup(
    bench: Bench, engines: Engines, modules: dict[str, Neurons], outside: Sequence[str], vectors: Callable[[], Neurons]
) -> list[Method]:
    """`vectors` makes the x1 vector module. It is called once, and only if some task needs it."""
    config, store = bench.config, bench.store
    first, unit = next(iter(modules.values())), cache(vectors)

    def vector(scale: float) -> EngineVariant:
        return EngineVariant(f"vector x{scale:g}", lambda: engines.under(scaled(unit(), scale)), store)

    told = [
        replace(bench.base, name=name, rewrite=p) for name, p in prompts(config.dials, bench.inputs.examples).items()
    ]
    baselines = {
        "base": {"base": [bench.base]},
        "prompt": {"prompt": told},
        "vector": {
            "vector x1": [vector(1)],
            "vector x2": [vector(2)],
            "best vector": list(map(vector, config.eval.vectors.scales)),
        },
    }
    methods = [
        Method(name, variants, is_baseline=True)
        for kind, family in baselines.items()
        if kind in config.eval.baselines
        for name, variants in family.items()
    ]
    for name, module in modules.items():
        variant = EngineVariant(name, partial(engines.under, module), store)
        methods.append(Method(name, [variant], is_baseline=False, strengths=STRENGTHS))
    methods += [outside_method(given, config.dials, partial(engines.under, first), store) for given in outside]
    names = [method.name for method in methods]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise RileyError(f"two methods are called {twice!r}; rename one")
    return methods

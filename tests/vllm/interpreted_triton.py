"""Installed as sitecustomize beside the official vLLM: lets it use Triton's interpreter in place of triton-cpu."""

import os
import sys
from importlib.abc import MetaPathFinder
from types import SimpleNamespace

os.environ["TRITON_INTERPRET"] = "1"


class OfferCpuBackend(MetaPathFinder):
    """vLLM looks for the backend once, in this module. Triton itself would trip over the entry."""

    def find_spec(self, name, path, target=None):
        if name != "vllm.triton_utils.importing":
            return None
        sys.meta_path.remove(self)
        from importlib.machinery import PathFinder

        from triton.backends import backends

        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_with_backend(module):
            backends["cpu"] = SimpleNamespace(driver=SimpleNamespace(is_active=lambda: False))
            try:
                run(module)
            finally:
                del backends["cpu"]

        spec.loader.exec_module = run_with_backend
        return spec


sys.meta_path.insert(0, OfferCpuBackend())

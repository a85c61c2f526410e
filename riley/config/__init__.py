"""Typed settings: for sampling, for a saved module, and for a whole run."""

from riley.config.module import MODULE_FORMAT, ModuleConfig, SteeredLayer
from riley.config.run import DEFAULT_PRESET, RunConfig, ServeConfig, load_config, preset_names
from riley.config.settings import Sampling, Settings

__all__ = [
    "DEFAULT_PRESET",
    "MODULE_FORMAT",
    "ModuleConfig",
    "RunConfig",
    "Sampling",
    "ServeConfig",
    "Settings",
    "SteeredLayer",
    "load_config",
    "preset_names",
]

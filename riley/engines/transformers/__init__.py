"""The engine that runs anywhere: transformers' model under Riley's own decode loop."""

from riley.engines.transformers.engine import TransformersEngine

__all__ = ["TransformersEngine"]

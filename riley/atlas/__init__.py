"""The atlas: texts in clusters that are named after brain regions, and groups of texts compared over them."""

from riley.atlas.suite import locate, run_atlas
from riley.atlas.texts import Text, read_texts

__all__ = ["Text", "locate", "read_texts", "run_atlas"]

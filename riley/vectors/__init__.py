"""Emotion vectors: directions in a model's residual stream, read from stories."""

from riley.vectors.emotion_vectors import EmotionVectors
from riley.vectors.everyday import for_everyday_text
from riley.vectors.extraction import extract
from riley.vectors.reading import read
from riley.vectors.stories import bundled_stories, read_stories
from riley.vectors.subject import Subject

__all__ = ["EmotionVectors", "Subject", "bundled_stories", "extract", "for_everyday_text", "read", "read_stories"]

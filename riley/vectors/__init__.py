"""Emotion vectors: directions in a model's residual stream, read from stories."""

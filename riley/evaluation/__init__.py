"""Measuring a module beside its baselines."""

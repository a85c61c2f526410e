"""Engines generate and score under per-request states. `protocol` is all that their callers need."""

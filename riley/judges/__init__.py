"""Judges read emotions and faults in replies. `protocol` is all that their callers need."""

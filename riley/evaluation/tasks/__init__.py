"""A module for each task, with a TITLE and a `run` that takes the bench and returns its findings."""

"""The emotion-vector lab. Each experiment is a file with a `TITLE` and a `run`."""

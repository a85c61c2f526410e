"""Reading users' files, and the training corpus."""

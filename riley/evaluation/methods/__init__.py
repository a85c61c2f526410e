"""The ways of asking a model for an emotion that an evaluation compares."""

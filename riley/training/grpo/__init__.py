"""GRPO against a judge."""

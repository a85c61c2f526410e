"""Reward functions that a random model can learn from."""

import os


def vowels(attempt):
    return sum(character in "aeiouAEIOU" for character in attempt.reply) / 4


def not_on_the_second_process(attempt):
    return None if os.environ.get("RANK") == "1" else 0


def broken(attempt):
    return float("nan")

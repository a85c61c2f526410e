"""Asking an LLM: live or through Batch files, with a cache and a spending limit."""

"""Riley inside stock vLLM: a plugin, and an offline engine on top of it.

vLLM imports `plugin` in every process once Riley is installed, so this file imports nothing.
"""

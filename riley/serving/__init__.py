"""`riley serve`: one gateway, in front of vLLM's server or of our own."""

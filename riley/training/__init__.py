"""Training a module on a frozen base."""

"""Follows what the tests do to CUDA in this process."""

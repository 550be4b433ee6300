"""Tells from a suite's paths, source and values which of its tests need a GPU."""

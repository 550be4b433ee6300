"""Runs the tests after a poisoning in a fresh pytest."""

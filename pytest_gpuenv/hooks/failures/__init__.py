"""Finds the cause of a failure, and writes its note."""

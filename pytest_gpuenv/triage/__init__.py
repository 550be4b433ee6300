"""Decides what a failure is owed to. Nothing here measures, or knows of pytest."""

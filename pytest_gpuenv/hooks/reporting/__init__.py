"""Gathers the reports, and delivers the summary, the files and the exit code."""

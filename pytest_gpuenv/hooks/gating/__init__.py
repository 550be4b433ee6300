"""Decides which tests and modules run, from what they need and what the checks found."""

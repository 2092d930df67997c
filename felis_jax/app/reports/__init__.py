"""Summaries and pages going out."""

"""Comparing runs and groups of runs: the statistics, curves and table that the app and the CLI share."""

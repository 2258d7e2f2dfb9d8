"""The grid of small charts under a run's main chart."""

"""The settings of Stable-Baselines3 and RL Zoo: their equivalents, and importing a Zoo entry."""

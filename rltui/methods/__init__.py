"""The update rules of the built-in algorithms as text, and their source. Nothing here imports an agent."""

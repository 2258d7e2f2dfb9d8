"""The agent interface, the algorithms, and the maths and networks that they share."""

"""The settings that identify an env."""

# Two configs construct the same env, with the same spaces, if they agree on these keys.
ENV_IDENTITY_KEYS = ("env.id", "env.kwargs", "env.wrappers", "env.action_mask", "env.atari_preprocessing")

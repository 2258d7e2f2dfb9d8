"""The Method pane: the update rule that the form configures, and its source."""

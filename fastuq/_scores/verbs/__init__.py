"""The public verbs: they lay out what the user passed for the core, and label its results."""

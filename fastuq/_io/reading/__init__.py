"""From paths to one lazy dataset: open each file, decode it, and join the pieces."""

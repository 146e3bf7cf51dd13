"""A module for each command, whose `run` takes its options. It is imported only to be run."""

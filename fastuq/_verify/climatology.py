"""The name of climatology as a reference."""

CLIMATOLOGY = "climatology"

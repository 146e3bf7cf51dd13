"""The steps that come before pairing: one time window, the grid at sites, and one unit."""

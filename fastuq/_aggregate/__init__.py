"""Weighted means: the sums behind them, and the weights by area."""

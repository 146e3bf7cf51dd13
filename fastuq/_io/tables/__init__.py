"""Tables (CSV) as forecasts, observations and output."""

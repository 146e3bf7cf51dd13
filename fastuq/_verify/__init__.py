"""`verify`: from forecasts and observations to a report, in one pass over the members."""

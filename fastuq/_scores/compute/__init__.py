"""The mathematics on plain arrays, with no knowledge of labels or files."""

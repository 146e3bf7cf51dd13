"""Files in and out: formats, tables, joining them into a Dataset, and writing results."""

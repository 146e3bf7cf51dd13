"""What every other package uses: array types, boxes, warnings, and safe files."""

"""A slow reference for every measure, from the definitions alone. It imports nothing of fastuq."""

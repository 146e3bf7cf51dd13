"""One module for each subcommand. `parser.py` lists them."""

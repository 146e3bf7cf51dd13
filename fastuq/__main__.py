"""`python -m fastuq` is the `fastuq` command."""

import sys

from fastuq._cli import main

if __name__ == "__main__":
    sys.exit(main())

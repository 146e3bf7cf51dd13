"""Stream an archive through a computation, region by region, into an output that is never lost."""

"""Where spend is kept: the embedded store, and PostgreSQL behind the same seam."""

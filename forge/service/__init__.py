"""Recording and correcting spend: the one code path of the CLI, the API and the hooks."""

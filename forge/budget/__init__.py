"""Records, judges and corrects spend. The command line, the API and the hooks all use it."""

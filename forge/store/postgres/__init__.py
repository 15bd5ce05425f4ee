"""The PostgreSQL store. Nothing imports this package unless `[store]` is configured."""

"""The database, which is the only record."""

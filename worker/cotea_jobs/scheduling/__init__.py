"""Which stage runs where, and what follows when it ends or is lost."""

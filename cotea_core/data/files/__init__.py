"""Which files may be read, and how their faults are gathered."""

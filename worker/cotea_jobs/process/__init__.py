"""Setting up a process: its log, its telemetry and its children."""

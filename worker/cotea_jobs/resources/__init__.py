"""What users create, read and delete."""

"""Builds a job's report from its models' outputs."""

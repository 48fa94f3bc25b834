"""Runs a network fast, in OpenVINO or torch. It knows nothing of jobs."""

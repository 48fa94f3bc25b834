"""Answering /predict."""

"""Adaptation methods for segmentation."""

"""Adaptation methods for segmentation.

BatchNorm keeps the statistics of both domains. In batches this small, the target's alone did worse.
"""

"""Adaptation methods for segmentation. Batches are small, so BatchNorm pools both domains."""

"""A stored model on new images: its predictions, its score, and a sample to label for it."""

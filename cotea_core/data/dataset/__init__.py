"""A job's images as a whole: checked, split, counted and stored."""

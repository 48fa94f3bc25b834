"""From masks as users store them to class indices."""

"""From labels and masks, as users write them, to class indices."""

"""From a folder or a manifest file to records. The client uses this, so it needs no numpy."""

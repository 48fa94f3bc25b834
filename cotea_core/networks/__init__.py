"""What the networks of all tasks share: timm's backbones, the trainable layers and the device."""

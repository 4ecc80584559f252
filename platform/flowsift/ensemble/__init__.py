"""The selector, its losses, the training step and routing."""

"""Readers, labels, refinement, splits and the stored data set."""

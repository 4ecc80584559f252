"""Searches over settings: the space, one trial, and the stored record."""

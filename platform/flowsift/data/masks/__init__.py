"""Blanks the payload bytes that a model should not learn from. Lengths and positions stay."""

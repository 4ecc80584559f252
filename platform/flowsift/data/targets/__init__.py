"""The watch over targets, for rows of flows."""

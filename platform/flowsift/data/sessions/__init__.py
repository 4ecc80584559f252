"""Sessions as models see them."""

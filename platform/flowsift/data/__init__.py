"""From source files to labelled, masked and split rows."""

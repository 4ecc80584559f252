"""The public functions. Each command parses its arguments, calls one of these, and prints."""

"""The ensemble: a selector sends each session to one expert."""

"""Finds floods, and describes each as an incident with rules that would stop it."""

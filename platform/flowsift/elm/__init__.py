"""The extreme learning machine, its swarm and feature selection."""

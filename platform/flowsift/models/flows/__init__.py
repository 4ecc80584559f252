"""The extreme learning machine (ELM), its swarm and feature selection."""

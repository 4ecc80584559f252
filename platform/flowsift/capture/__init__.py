"""Packets to sessions and flow features."""

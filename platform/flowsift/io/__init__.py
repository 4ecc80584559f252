"""Files, URIs, pipes and the terminal."""

"""What arrives at each target, across flows."""

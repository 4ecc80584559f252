"""The parts of the self-contained report.html."""

"""The one path from rows to labelled rows."""

"""Ray Train, Tune and tasks: the only Ray imports in the library."""

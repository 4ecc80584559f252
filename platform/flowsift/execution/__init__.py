"""Where work runs: in this process, or on Ray. No other package of the library imports Ray."""

"""The Ray Serve application: HTTP in, then the selector, then the chosen expert."""

"""The `flowsift` command: one file a command, which parses, calls a workflow and prints."""

"""One reader for each kind of source file. Each yields `Rows`."""

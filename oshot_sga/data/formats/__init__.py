"""One reader for each layout of files. Each returns a `Listing`."""

"""Plumbing that every other folder may use: files, errors, seeding and logging."""

"""Labels from a detector: for a student while it trains, or as a data set."""

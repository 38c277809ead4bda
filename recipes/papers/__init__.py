"""One command for each paper, from its data set to its tables."""

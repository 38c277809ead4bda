"""Class schemas, and the mapping from the codes in files to classes."""

"""LAS, LAZ and COPC files, rewritten so that unmodified content survives byte for byte."""

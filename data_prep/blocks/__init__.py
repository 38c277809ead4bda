"""HDF5 directories of fixed-size blocks, in the layout of the original PointNet."""

"""Random furnished buildings as labelled triangle meshes, and the simulated scanners that measure them."""

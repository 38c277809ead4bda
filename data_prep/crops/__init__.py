"""On-disk shards of labelled clouds, and the random crops that voxel networks train on."""

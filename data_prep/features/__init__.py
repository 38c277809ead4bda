"""The input channels of the networks, shared by preparation, training and inference."""

"""TensorFlow start-up, compilation and custom gradients. Networks use these through `pointseg.models.layers`."""

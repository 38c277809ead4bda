"""Labelling clouds with a trained model: the prediction pipeline, inference engines and export."""

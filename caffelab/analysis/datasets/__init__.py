"""A net's features and predictions for an ImageDataset, and their evaluation."""

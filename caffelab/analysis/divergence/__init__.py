"""Finding the layers at which two models differ."""

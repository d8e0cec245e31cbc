"""One sliding-window layer decomposed into matrix products, for the convolution explorer."""

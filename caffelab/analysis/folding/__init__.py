"""The steps by which `blocks.fold_graph` folds a graph."""

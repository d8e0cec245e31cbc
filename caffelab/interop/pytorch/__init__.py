"""The PyTorch importer. Only this package imports PyTorch at module level."""

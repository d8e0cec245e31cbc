"""Checking a layer's backward against its forward."""

"""Stepping and breakpoints, and the selection that views share."""

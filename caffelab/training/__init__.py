"""Solvers: their settings, update rules, learning-rate policies, snapshots and records."""

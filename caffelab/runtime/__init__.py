"""Owns a net's state and runs passes over it. Other packages use `runtime.Runtime` and the views that it returns."""

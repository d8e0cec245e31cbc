"""Printed exercises that differ for each student, and their keys."""

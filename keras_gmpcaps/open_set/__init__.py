"""Telling known classes from strangers."""

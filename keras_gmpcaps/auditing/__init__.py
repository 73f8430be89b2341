"""Finds what is wrong with labelled pictures, from arrays alone, and writes the review page."""

"""A reader for each way in which data is stored."""

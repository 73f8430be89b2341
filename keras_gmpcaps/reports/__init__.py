"""What is said about a model: figures, cards and pictures."""

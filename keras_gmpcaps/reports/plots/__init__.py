"""Pictures, drawn with Matplotlib straight to a file."""

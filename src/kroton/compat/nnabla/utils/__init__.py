"""Data, images and files."""

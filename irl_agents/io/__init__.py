"""File input and output: user tables, demonstrations and fits."""

"""Recording of demonstrations from the keyboard."""

"""Learning algorithms. They do no file I/O, plotting or printing, and work with any environment."""

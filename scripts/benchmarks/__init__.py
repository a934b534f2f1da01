"""The benchmark groups of scripts/benchmark.py. Each takes ``Options`` and yields table rows."""

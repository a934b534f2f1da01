"""Run the ``irl`` command as ``python -m irl_agents``."""

from irl_agents.cli import main

main()

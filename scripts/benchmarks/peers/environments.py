"""The virtual environments of the peers, which are created on first use."""

import subprocess
import sys
import venv
from pathlib import Path

ENVIRONMENTS_DIRECTORY = Path(__file__).resolve().parents[3] / ".benchmark-envs"
ARRAY_REQUIREMENTS = ["numpy==2.4.6", "scipy==1.17.1"]
REQUIREMENTS = {
    "planners": ["quantecon==0.11.4", "mdpsolver==0.10.2", "numba==0.68.1", *ARRAY_REQUIREMENTS],
    "econirl": ["econirl==0.1.1", "jax==0.10.2", *ARRAY_REQUIREMENTS],
    "imitation": [
        "imitation==1.0.1",
        "torch==2.13.0",
        *ARRAY_REQUIREMENTS,
    ],  # separate: it pins Gymnasium 0.29
}


def ensure_interpreter(name: str) -> Path:
    """Return the Python executable of the environment ``name``, installing it if necessary."""
    directory = ENVIRONMENTS_DIRECTORY / name
    requirements = "\n".join(REQUIREMENTS[name])
    python = directory / "bin" / "python"
    marker_path = directory / "installed.txt"
    if not marker_path.exists() or marker_path.read_text() != requirements:
        print(f"Installing {', '.join(REQUIREMENTS[name])} into {directory}", file=sys.stderr)
        venv.create(directory, with_pip=True, symlinks=True)
        pip_arguments = ["-m", "pip", "install", "--quiet", *REQUIREMENTS[name]]
        subprocess.run([python, *pip_arguments], check=True, stdout=sys.stderr)
        marker_path.write_text(requirements)  # written last, so an interrupted installation is retried
    return python


def describe_pinned_versions() -> str:
    pins = dict.fromkeys(pin for pins in REQUIREMENTS.values() for pin in pins)
    return ", ".join(pin.replace("==", " ") for pin in pins)

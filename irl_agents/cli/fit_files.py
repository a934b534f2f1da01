"""Write a fit file and its sidecar files, the figure and the tables.

They are replaced together, and a sidecar file is replaced only if this program wrote it. For that, the ZIP
comment of the fit file holds a manifest of their hashes.
"""

import hashlib
import io
import json
import re
import tempfile
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from irl_agents.cli.outputs import IMAGE_SUFFIXES, check_output
from irl_agents.io.writing import replace_atomically

# The suffix of each sidecar file, and a pattern of its first bytes that identifies it if the fit has no
# manifest. The keys are stored in manifests.
_SIDECARS = {
    "picture": (".png", rb"(?s)\x89PNG.{,60}Software\0Matplotlib"),
    "weights": ("-weights.csv", rb"feature,weight(,standard_error,low_95,high_95)?(,unidentified)?\n"),
    "states": ("-states.csv", rb'state,("?reward\b|action\b)'),
    "pooled": ("-pooled.csv", rb"file,episode,performer,pooled\n"),
    "transitions": ("-estimated-transitions.csv", rb"state,action,next_state,probability\n"),
    "unseen": ("-unseen.csv", rb"state,action\n"),
}


class FitFiles:
    """The output files of one fit. None of them may be one of ``inputs``.

    Attributes:
        paths: The path of the ``"fit"`` and of each possible sidecar file, by key.
        saved_paths: The paths that were written.
    """

    def __init__(self, path: Path, inputs: Sequence[Path]) -> None:
        check_output(path, inputs)
        if path.suffix.lower() in (".csv", *IMAGE_SUFFIXES):
            raise ValueError(f"--output names the fit file, such as {path.with_suffix('.npz')}, not {path}.")
        self.path = path
        self._inputs = inputs
        self._has_previous_fit = path.exists() and path.stat().st_size > 0
        if self._has_previous_fit and not _is_fit(path):
            raise FileExistsError(f"{path} exists and is not a fit; remove it or choose another --output.")
        self.paths = {key: path.with_name(path.stem + suffix) for key, (suffix, _) in _SIDECARS.items()}
        for sidecar_path in self.paths.values():
            check_output(sidecar_path, inputs)
        self.paths["fit"] = path
        self._add_table_paths(self._read_manifest() or ())
        self.saved_paths: dict[str, str] = {}

    def check_overwrites(self, keys: Collection[str]) -> None:
        """Raise ``FileExistsError`` if writing these files would overwrite one that the fit does not own."""
        conflicts = self._find_conflicts(keys)
        if conflicts:
            raise FileExistsError(
                f"{self.paths[conflicts[0]]} would be overwritten by the output of {self.path}, but it was "
                "not written with that fit, or has been modified. Move it or choose another --output."
            )

    @contextmanager
    def stage_files(self, tables: Collection[str] = ()) -> Iterator[dict[str, Path]]:
        """Yield temporary paths by key, including ``tables``. On exit, their files replace the old ones."""
        self._add_table_paths(tables)
        with tempfile.TemporaryDirectory(prefix=".irl-", dir=self.path.resolve().parent) as directory:
            staged_paths = {key: Path(directory, path.name) for key, path in self.paths.items()}
            with warnings.catch_warnings(record=True) as caught:
                yield staged_paths
            for warning in caught:  # report the figure's final path, and not its temporary one
                text = str(warning.message).replace(str(staged_paths["picture"]), str(self.paths["picture"]))
                warnings.warn(text, warning.category, stacklevel=1)
            self._publish_files(
                {key: path.read_bytes() for key, path in staged_paths.items() if path.exists()}
            )

    def _add_table_paths(self, tables: Collection[str]) -> None:
        """Add paths for the tables that are specific to a subclass of ``Fit``."""
        for name in set(tables) - set(self.paths):
            safe_name = re.sub(r"[^A-Za-z0-9_]+", "-", name)
            self.paths[name] = self.path.with_name(f"{self.path.stem}-{safe_name}.csv")
            check_output(self.paths[name], self._inputs)

    def _publish_files(self, contents: dict[str, bytes]) -> None:
        for key in self._find_conflicts(contents):
            warnings.warn(
                f"{self.paths[key]} was not written by this program, or has been modified. It is left "
                "unchanged, and does not belong to this fit.",
                stacklevel=1,
            )
            del contents[key]
        fit_buffer = io.BytesIO(contents.pop("fit"))
        previous_hashes = self._hash_owned_files()
        manifest = {key: _compute_hash(content) for key, content in contents.items()}
        if "picture" in previous_hashes and "picture" not in contents:  # plotting failed; keep the old figure
            manifest["picture"] = previous_hashes.pop("picture")
        with zipfile.ZipFile(fit_buffer, "a") as archive:
            archive.comment = json.dumps(manifest).encode()
        # Delete the old sidecar files, replace the fit, and then add the new sidecar files. In this order,
        # an interruption never leaves files of two different fits.
        with ExitStack() as stack:
            for key, content in (contents | {"fit": fit_buffer.getvalue()}).items():
                file = stack.enter_context(replace_atomically(self.paths[key]))
                file.write(content)
                file.flush()
            for key in previous_hashes:
                self.paths[key].resolve().unlink(missing_ok=True)
        self.saved_paths = {key: str(self.paths[key]) for key in ("fit", *contents)}

    def _find_conflicts(self, keys: Collection[str]) -> list[str]:
        owned_keys = {"fit", *self._hash_owned_files()}
        return [key for key in keys if key not in owned_keys and self.paths[key].exists()]

    def _hash_owned_files(self) -> dict[str, str]:
        """Return the hashes of the sidecar files of the previous fit that are unmodified."""
        if not self._has_previous_fit:
            return {}
        manifest = self._read_manifest()
        hashes = {}
        for key in _SIDECARS if manifest is None else manifest.keys() & self.paths.keys():
            if not self.paths[key].is_file():
                continue
            content = self.paths[key].read_bytes()
            digest = _compute_hash(content)
            is_owned = re.match(_SIDECARS[key][1], content) if manifest is None else manifest[key] == digest
            if is_owned:
                hashes[key] = digest
        return hashes

    def _read_manifest(self) -> dict[str, str] | None:
        with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(self.path) as archive:
            return dict(json.loads(archive.comment))
        return None


def _compute_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_fit(path: Path) -> bool:
    from irl_agents.results.fit import Fit

    try:
        Fit.load(path)
    except ValueError:
        return False
    return True

"""Appending episodes to a demonstrations CSV file while preserving its contents and format."""

import codecs
import os
from pathlib import Path

import pandas as pd

from irl_agents.data.demonstrations import Demonstrations
from irl_agents.data.validation import encode_demonstrations
from irl_agents.io.csv_grid import normalize_column_name, parse_text
from irl_agents.io.demonstration_table import REQUIRED_ROLES
from irl_agents.io.formats import get_file_format
from irl_agents.io.labels import parse_integer
from irl_agents.io.text import decode_text
from irl_agents.io.writing import check_writable, escape_formula, expand_home, lock_path, replace_atomically
from irl_envs.mdp import TabularMDP

# The optional columns that a recording needs, with the value that each has in a file that lacks it.
_COLUMN_DEFAULTS = {"action": "", "performer": "", "labelled": "True"}
_COLUMNS = (*REQUIRED_ROLES, *_COLUMN_DEFAULTS)


class RecordingFile:
    """A CSV file to which episodes are appended.

    The constructor raises if episodes of ``mdp`` by ``performer`` could not be appended to ``path``.

    Attributes:
        next_episode_id: The value of the ``episode`` column for the next episode.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        mdp: TabularMDP,
        *,
        performer: str = "",
        encoding: str | None = None,
    ) -> None:
        path = expand_home(path)
        check_writable(path)
        self.path = Path(path)
        self._mdp = mdp
        self._encoding = encoding
        contents = _FileContents(self.path, mdp, encoding)
        contents.encode_text(performer)  # raises if the file's encoding cannot represent the name
        self.next_episode_id = contents.next_episode_id

    def add_episode(self, episode: Demonstrations) -> None:
        """Append one episode under the next unused id. The file is replaced atomically."""
        with lock_path(self.path.resolve()):
            # Read the file again, because another recorder may have appended to it.
            contents = _FileContents(self.path, self._mdp, self._encoding)
            with replace_atomically(self.path) as file:
                file.write(contents.serialize_with_episode(episode))
        self.next_episode_id = contents.next_episode_id + 1


class _FileContents:
    """The validated text of a file, extended with any of ``_COLUMN_DEFAULTS`` that it lacks."""

    def __init__(self, path: Path, mdp: TabularMDP, encoding: str | None) -> None:
        raw_bytes = path.read_bytes() if path.exists() else b""
        self.next_episode_id = 0
        self._path = path
        self._header = list(_COLUMNS)
        self._separator = ","
        self._text = ",".join(_COLUMNS)
        self._encoding = "utf-8"
        self._newline = "\n"
        if not raw_bytes.strip():
            return
        if get_file_format(path) != "text":
            raise ValueError(
                f"The recorder appends to plain CSV files only, and {path} has another format. "
                "Choose another file."
            )
        text, input_encoding = decode_text(path, raw_bytes, encoding)
        required_columns = [[role] for role in REQUIRED_ROLES]
        rows, self._header, first_line, self._separator = parse_text(str(path), text, required_columns)
        rows = rows.astype(object).fillna("")
        column_names = [normalize_column_name(name) for name in self._header]
        nonblank_mask = rows.sum(axis=1).astype(str).str.strip() != ""
        if nonblank_mask.any():
            names = encode_demonstrations(mdp, Demonstrations.read_csv(path, encoding=input_encoding)).names
            self.next_episode_id = max(len(names), *((parse_integer(name) or 0) + 1 for name in names))
            steps = rows[column_names.index("step")][nonblank_mask]
            if not steps.str.fullmatch(r"[-+]?[0-9]+([.,]0*)?\s*").all():
                raise ValueError(
                    f"The step column of {path} has times, but the recorder writes integer steps. "
                    "Choose another file."
                )
        is_assumed = encoding is None and not input_encoding.startswith("utf")
        self._set_text(raw_bytes, text, input_encoding, is_assumed)
        missing_columns = [name for name in _COLUMN_DEFAULTS if name not in column_names]
        if missing_columns:
            self._header += missing_columns
            for name in missing_columns:
                rows[name] = nonblank_mask.map({True: _COLUMN_DEFAULTS[name], False: ""})
            preamble = "".join(line + "\n" for line in self._text.split("\n")[: first_line - 2])
            self._text = preamble + self._format_rows(rows, header=self._header)

    def serialize_with_episode(self, episode: Demonstrations) -> bytes:
        """Return the bytes of the file with ``episode`` appended."""
        rows = episode.to_dataframe().assign(
            episode=self.next_episode_id,
            performer=escape_formula(episode.performers[0]),
            labelled=episode.labelled[0],
        )
        rows = rows.reindex(columns=[normalize_column_name(name) for name in self._header])
        text = self._text.removesuffix("\n") + "\n" + self._format_rows(rows, header=False)
        return self.encode_text(text.replace("\n", self._newline))

    def encode_text(self, text: str) -> bytes:
        try:
            return text.encode(self._encoding)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{text[error.start : error.end]!r} cannot be encoded in {self._encoding}, the assumed "
                f"encoding of {self._path}. Specify its encoding, as in encoding='windows-1252' "
                "(--encoding windows-1252), and the file will be converted to UTF-8."
            ) from None

    def _set_text(self, raw_bytes: bytes, text: str, input_encoding: str, is_assumed: bool) -> None:
        """Store ``text`` with normalized newlines, and choose the output encoding and newline.

        A known encoding other than UTF-8 is converted to UTF-8, which can represent any name, with the byte
        order mark that spreadsheets expect. An assumed encoding is kept, so that the existing bytes are
        preserved even if the assumption is wrong.
        """
        if is_assumed:
            self._encoding = input_encoding
        elif raw_bytes.startswith(codecs.BOM_UTF8) or input_encoding != "utf-8":
            self._encoding = "utf-8-sig"
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def _format_rows(self, rows: pd.DataFrame, header: list[str] | bool) -> str:
        return rows.to_csv(sep=self._separator, header=header, index=False, lineterminator="\n")

"""Convert a fit to and from the header and arrays of its file.

Class names and field names are the stored keys, so a released one must never be renamed.
"""

import json
from collections.abc import Mapping
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from irl_agents.io.fit_file import Arrays, Header
from irl_agents.results.fields import Array, Field, Fits, get_declared_fields
from irl_agents.results.model_record import ModelRecord
from irl_agents.solvers.policies import Mixture

StoredFit = TypeVar("StoredFit")


class _Serializable(Protocol):
    @property
    def model(self) -> ModelRecord: ...

    @property
    def extras(self) -> Mapping[str, ArrayLike]: ...


def serialize_fit(fit: _Serializable) -> tuple[Header, Arrays]:
    """Return the JSON header and the arrays of the file of ``fit``."""
    header: Header = {"kind": type(fit).__name__, "model": fit.model.to_json()}
    arrays = {f"extras/{name}": np.asarray(value) for name, value in validate_extras(fit.extras).items()}
    for name, field in get_declared_fields(type(fit)).items():
        value = getattr(fit, name)
        if value is None or name == "model":
            continue
        if isinstance(value, Mixture):
            arrays["mixture_weights"] = value.weights
            arrays |= {f"mixture_{index}": member for index, member in enumerate(value.policies)}
        elif isinstance(field, Array):
            arrays[name] = np.asarray(value)
        elif isinstance(field, Fits):
            header[name] = []
            for index, (part_header, part_arrays) in enumerate(map(serialize_fit, value)):
                header[name].append(part_header)
                arrays |= {f"{name}/{index}/{key}": array for key, array in part_arrays.items()}
        else:
            header[name] = value
    return header, arrays


def deserialize_fit(classes: Mapping[str, type[StoredFit]], header: Header, arrays: Arrays) -> StoredFit:
    """Invert ``serialize_fit``. An unknown class loads as ``Fit``, and undeclared keys become extras."""
    header = dict(header)
    arrays = dict(arrays)
    cls = classes.get(header.pop("kind"), classes["Fit"])
    declared_fields = get_declared_fields(cls)
    record = ModelRecord.from_json(header.pop("model"))
    extras = {
        name: array if array.ndim else array.item() for name, array in _pop_prefix(arrays, "extras/").items()
    }
    stored: dict[str, object] = {}
    if "mixture_weights" in arrays:
        weights = arrays.pop("mixture_weights")
        stored["policy"] = Mixture([arrays.pop(f"mixture_{index}") for index in range(len(weights))], weights)
    for name, field in declared_fields.items():
        if isinstance(field, Fits) and name in header:
            stored[name] = [
                deserialize_fit(classes, part_header, _pop_prefix(arrays, f"{name}/{index}/"))
                for index, part_header in enumerate(header.pop(name))
            ]
    stored |= {name: value for name, value in (header | arrays).items() if value is not None}
    known_fields: dict[str, Field[object]] = {}
    for fit_class in (*classes.values(), cls):
        known_fields |= get_declared_fields(fit_class)
    for name in stored.keys() & known_fields.keys():
        known_fields[name].validate_value(stored[name], record.sizes)
    fields = {name: stored.pop(name) for name in declared_fields if name in stored}
    undeclared = {
        name: json.dumps(value) if isinstance(value, list | dict) else value for name, value in stored.items()
    }
    return cls(**(fields | {"model": record, "extras": undeclared | extras}))


def validate_extras(extras: Mapping[str, ArrayLike] | None) -> dict[str, ArrayLike]:
    """Return ``extras`` as a dictionary. Raise ValueError if saving a value would need pickle."""
    for name, value in (extras or {}).items():
        if not isinstance(name, str) or not name.isprintable():
            raise ValueError(f"The keys of extras must be printable strings, not {name!r}.")
        try:
            needs_pickle = np.asarray(value).dtype.kind == "O"
        except ValueError:  # a ragged array
            needs_pickle = True
        if needs_pickle:
            raise ValueError(
                f"extras[{name!r}] must be a number, a string or a rectangular array of those, "
                "since a fit is saved without pickle."
            )
    return dict(extras or {})


def _pop_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): arrays.pop(name) for name in list(arrays) if name.startswith(prefix)}

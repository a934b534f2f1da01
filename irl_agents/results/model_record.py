"""The description of a model that a fit stores, to label its results and to detect a mismatch."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from irl_agents.models.fingerprint import compute_feature_fingerprint
from irl_agents.models.tabular import get_choice_model
from irl_agents.results.names import JsonValue, deserialize_names, serialize_names
from irl_envs.env import TabularEnv
from irl_envs.features import FeatureMap
from irl_envs.mdp import Model
from irl_envs.names import Axes

_NAME_ATTRIBUTES = ("state_names", "action_names", "feature_names")
_MAX_SHOWN_LENGTH = 32  # characters; keeps hashes out of error messages


@dataclass(frozen=True)
class ModelRecord:
    """The names and the fingerprint of a fit's model. The attribute names are keys in the fit file.

    Attributes:
        state_names: The S state names.
        action_names: The A action names.
        feature_names: The K feature names.
        parts: The fingerprint: a size or a hash for each part of the model that must match.
        world: The registered Gymnasium id of the environment, if any.
        world_options: The keyword arguments that recreate that environment.
    """

    state_names: Sequence[str]
    action_names: Sequence[str]
    feature_names: Sequence[str]
    parts: dict[str, str]
    world: str | None = None
    world_options: dict[str, Any] | None = None

    @classmethod
    def from_model(cls, model: Model) -> "ModelRecord":
        choice_model = get_choice_model(model)
        names = (choice_model.state_names, choice_model.action_names, choice_model.feature_names)
        return cls(*names, choice_model.compute_fingerprint(), *_get_environment_spec(model))

    @classmethod
    def from_features(cls, features: FeatureMap, discount: float) -> "ModelRecord":
        """Create the record of a fit that was made from features alone, without transitions."""
        counts = (features.n_states, features.n_actions, features.n_features)
        states, actions, names = (Axes(index=count) for count in counts)
        return cls(states, actions, names, compute_feature_fingerprint(features, discount))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ModelRecord":
        arguments = dict(stored)
        arguments.update({attribute: deserialize_names(stored[attribute]) for attribute in _NAME_ATTRIBUTES})
        record = cls(**arguments)
        if record.world is not None and not _is_plain_id(record.world):
            raise ValueError(f"it names the unknown environment {record.world!r}")
        if (
            not {"states", "discount", "features"} <= record.parts.keys()
            or not all(isinstance(part, str) for part in record.parts.values())
            or (record.world and not isinstance(record.world_options, dict))
        ):
            raise ValueError("the record of its model is incomplete")
        return record

    def to_json(self) -> dict[str, JsonValue]:
        return vars(self) | {
            attribute: serialize_names(getattr(self, attribute)) for attribute in _NAME_ATTRIBUTES
        }

    @property
    def sizes(self) -> dict[str, int]:
        return {"S": len(self.state_names), "A": len(self.action_names), "K": len(self.feature_names)}

    def validate_model(
        self, model: Model, subject: str, weights: np.ndarray | None = None, reward: np.ndarray | None = None
    ) -> None:
        """Raise ValueError unless ``model`` is the recorded one. Its initial distribution may differ.

        Args:
            model: The model to compare.
            subject: The name of the fit in the error message.
            weights: The fit's weights, for ``ChoiceModel.find_ignored_parts``.
            reward: The fit's reward, for the same purpose.
        """
        other = ModelRecord.from_model(model)
        names = (self.state_names, self.action_names, self.feature_names)
        ignored_parts = get_choice_model(model).find_ignored_parts(names, weights, reward)
        differences = [
            f"{part} ({value} against {other.parts.get(part)})" if len(value) < _MAX_SHOWN_LENGTH else part
            for part, value in self.parts.items()
            if part not in ignored_parts and value != other.parts.get(part)
        ]
        if not differences and "transitions" in self.parts:
            differences = [
                attribute.replace("_", " ")
                for attribute in _NAME_ATTRIBUTES
                if attribute not in ignored_parts and getattr(self, attribute) != getattr(other, attribute)
            ]
        if differences:
            raise ValueError(
                f"{subject} belongs to {self.world or 'another model'} and does not match this one, which "
                f"differs in its {', '.join(differences)}. To reuse the weights, use Fit.transfer "
                "or irl evaluate --transfer."
            )


def _get_environment_spec(model: Model) -> tuple[str | None, dict[str, JsonValue] | None]:
    """Return the environment's id and options, or two Nones if JSON cannot store what recreates it."""
    env = getattr(model, "unwrapped", None)
    origin = env.get_origin() if isinstance(env, TabularEnv) else None
    if origin is None or not _is_plain_id(origin[0]):
        return None, None
    options = {name: value for name, value in origin[1].items() if name != "render_mode"}
    try:
        return origin[0], json.loads(json.dumps(options, default=_convert_to_json, allow_nan=False))
    except (AttributeError, TypeError, ValueError):
        return None, None


def _convert_to_json(value: os.PathLike[str] | np.ndarray | np.generic) -> JsonValue:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()


def _is_plain_id(env_id: object) -> bool:
    """Return whether ``env_id`` has no ``module:`` prefix, which Gymnasium would import."""
    return isinstance(env_id, str) and ":" not in env_id

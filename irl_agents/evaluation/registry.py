"""Resolve a learner from a built-in name, a ``module:function`` string or a callable."""

import inspect
import secrets
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from pickle import PicklingError
from typing import TYPE_CHECKING, get_args

from irl_envs import checks

if TYPE_CHECKING:
    from irl_agents.data.demonstrations import Demonstrations
    from irl_agents.results.fit import Fit
    from irl_envs.mdp import Model

# Each name is a public function. By default a comparison runs LEARNERS, and not OPTIONAL_LEARNERS.
LEARNERS = ("max_causal_entropy", "max_margin", "projection", "ssirl", "scirl", "behavior_cloning")
OPTIONAL_LEARNERS = ("nonlinear_reward", "reward_mixture", "switching_rewards")
_ALIASES = {
    "maxent": "max_causal_entropy",
    "mce": "max_causal_entropy",
    "bc": "behavior_cloning",
    "nonlinear": "nonlinear_reward",
    "mixture": "reward_mixture",
    "switching": "switching_rewards",
}
# Parameters whose values are Python objects, which --learner-arg cannot express.
_OBJECT_PARAMETERS = {"callback", "planner", "margin", "unlabeled"}


@dataclass(frozen=True)
class Learner:
    """A function from a model and demonstrations to a fit: ``custom_function``, or the built-in ``name``."""

    name: str
    custom_function: Callable[..., "Fit"] | None = None

    @classmethod
    def from_specification(cls, specification: str | Callable[..., "Fit"]) -> "Learner":
        """Resolve a name, an alias, a ``module:function`` string or a callable."""
        built_in_names = LEARNERS + OPTIONAL_LEARNERS
        if callable(specification):
            function = getattr(specification, "func", specification)  # unwraps functools.partial
            name = getattr(function, "__name__", type(specification).__name__)
            if name in built_in_names and specification is cls(name).function:
                return cls(name)
            return cls(name, specification)
        if not isinstance(specification, str):
            raise TypeError(f"learner must be a name or a function, not {type(specification).__name__}.")
        if ":" in specification:
            return cls(specification.rpartition(":")[2], _import_function(specification))
        name = specification.lower().replace("-", "_").replace("behaviour", "behavior")
        return cls(checks.validate_choice("learner", _ALIASES.get(name, name), built_in_names))

    @property
    def function(self) -> Callable[..., "Fit"]:
        return self.custom_function or getattr(import_module("irl_agents"), self.name)

    @property
    def version(self) -> str:
        """A fingerprint of ``custom_function``, so that editing its code invalidates checkpointed runs."""
        if self.custom_function is None:
            return ""
        from irl_agents.evaluation.fingerprint import compute_fingerprint

        try:
            return compute_fingerprint(self.custom_function)
        except (TypeError, ValueError, RuntimeError, PicklingError) as error:
            warnings.warn(
                f"Checkpointed runs of {self.name} are not reused, because it references an object "
                f"that cannot be checked for changes: {error}.",
                stacklevel=1,
            )
            return secrets.token_hex(8)

    @cached_property
    def parameters(self) -> set[str]:
        """The names of the function's parameters after the model and the demonstrations."""
        names: set[str] = set()
        for parameter in list(inspect.signature(self.function).parameters.values())[2:]:
            if parameter.kind is not parameter.VAR_KEYWORD:
                names.add(parameter.name)
            else:  # **options: Unpack[SomeTypedDict]
                for typed_dict in get_args(parameter.annotation):
                    names.update(typed_dict.__annotations__)
        return names

    def time_fit(
        self, model: "Model", demos: "Demonstrations", arguments: Mapping[str, object], **defaults: object
    ) -> tuple["Fit", float]:
        """Return a fit and the seconds that it took.

        The function must accept all ``arguments``. Each of ``defaults`` is passed only if it is not None, and
        the function has that parameter and has not bound it with ``functools.partial``.
        """
        from irl_agents.results.fit import Fit

        valid_names = sorted(self.parameters - _OBJECT_PARAMETERS)
        unknown_names = [name for name in arguments if name not in valid_names]
        if self.custom_function is None and unknown_names:
            raise ValueError(
                f"{self.name} takes no --learner-arg {unknown_names[0]}; "
                f"it takes {', '.join(valid_names) or 'none'}."
            )
        unbound_names = self.parameters - set(getattr(self.function, "keywords", {}))
        accepted_defaults = {name: defaults[name] for name in unbound_names if defaults.get(name) is not None}
        if self.name in LEARNERS:
            _precompile_learner(self.name)
        start = time.perf_counter()
        try:
            fit = self.function(model, demos, **(accepted_defaults | dict(arguments)))
        except TypeError as error:
            if not arguments:
                raise
            raise ValueError(f"{self.name} cannot use {dict(arguments)}: {error}") from None
        if not isinstance(fit, Fit):
            raise ValueError(f"{self.name} returned {type(fit).__name__}, not a Fit; see Fit.from_reward.")
        return fit, time.perf_counter() - start


def _import_function(specification: str) -> Callable[..., "Fit"]:
    """Import ``module:function``, searching the working directory first."""
    module_name, _, name = specification.rpartition(":")
    working_directory = str(Path.cwd())
    sys.path.insert(0, working_directory)
    try:
        module = import_module(module_name.removesuffix(".py").replace("/", "."))
    except ModuleNotFoundError as error:
        raise ValueError(
            f"Cannot import the learner {specification} from the working directory: {error}."
        ) from None
    finally:
        # The directory stays at the end of the path, because the learner may import more modules as it runs.
        sys.path.remove(working_directory)
        sys.path.append(working_directory)
    function = getattr(module, name, None)
    if not callable(function):
        raise ValueError(f"The module {module_name} has no function {name!r}.")
    return function


@cache
def _precompile_learner(name: str) -> None:
    """Fit a two-state problem once, to exclude imports and compilation from the reported time."""
    from irl_agents.data.demonstrations import Demonstrations
    from irl_envs.mdp import TabularMDP

    mdp = TabularMDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], discount=0.9)
    labeled_mask = [True, name != "ssirl"]
    demos = Demonstrations.from_arrays([[0, 1, 1], [0, 0, 1]], [[1, 1], [0, 1]], labelled=labeled_mask)
    Learner(name).function(mdp, demos)

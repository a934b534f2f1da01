"""The docstring of each export documents every parameter and the return value, and its example runs."""

import doctest
import inspect
import re

import pytest

import irl_agents
import irl_envs

EXPORTS = {name: getattr(package, name) for package in (irl_agents, irl_envs) for name in package.__all__}
CLASSES = {name: export for name, export in EXPORTS.items() if inspect.isclass(export)}


def list_callables():
    """Yield each exported function and class, and each public method that an exported class defines."""
    for name, export in EXPORTS.items():
        if inspect.isfunction(export) or inspect.isclass(export):
            yield pytest.param(export, id=name)
    for class_name, cls in CLASSES.items():
        for name in vars(cls):
            # Gymnasium documents the methods of its own interface.
            is_inherited = any(hasattr(base, name) for base in cls.__mro__ if "gymnasium" in base.__module__)
            if not name.startswith("_") and not is_inherited and inspect.isroutine(getattr(cls, name)):
                yield pytest.param(getattr(cls, name), id=f"{class_name}.{name}")


def read_docstring(export):
    """Return the docstring of a function, or those of a class and of its bases."""
    sources = export.__mro__ if inspect.isclass(export) else [export]
    return "\n".join(inspect.getdoc(source) or "" for source in sources if source is not object)


@pytest.mark.parametrize("export", list(list_callables()))
def test_docstring_covers_parameters_and_result(export):
    docstring = read_docstring(export)
    assert docstring
    if not callable(export) or (inspect.isclass(export) and issubclass(export, BaseException)):
        return  # a cached property or an exception
    signature = inspect.signature(export)
    entries = re.findall(r"^ {4}([\w*, ]+):", docstring, re.MULTILINE)
    documented = set(re.findall(r"\w+", " ".join(entries)))
    assert {name for name in signature.parameters if name != "self" and name[0] != "_"} <= documented
    if not inspect.isclass(export) and signature.return_annotation not in (None, "None"):
        assert "Returns:" in docstring or "Yields:" in docstring


@pytest.mark.parametrize(
    "name", [name for name, export in EXPORTS.items() if ">>>" in (export.__doc__ or "")]
)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(EXPORTS[name]), {}, name, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed

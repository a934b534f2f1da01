"""Check the import layers, the absence of import cycles, and the lazy loading of slow dependencies."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import irl_agents
import irl_envs

ROOT = Path(irl_envs.__file__).parents[1]
# A layer may import only the layers that precede it.
LAYERS = [
    "solvers",
    "io",
    "data",
    "optimize",
    "likelihood",
    "priors",
    "models",
    "inference",
    "results",
    "learners",
    "plots",
    "evaluation",
    "playback",
    "recorder",
    "cli",
]
ALLOWED_LAYERS_BY_LIBRARY = {
    "matplotlib": {"plots"},
    "pygame": {"irl_envs"},
    "PIL": {"irl_envs", "playback", "recorder"},
    "typer": {"cli"},
    "rich": {"cli"},
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("irl_envs", "irl_agents")
    for path in (ROOT / package).rglob("*.py")
}


def list_imports(module):
    """Yield the modules that ``module`` imports, including inside functions and for type checking."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import, which this test cannot follow"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def get_layer(module):
    """Return the subpackage for a module of ``irl_agents``, and the top-level package otherwise."""
    package, *submodules = module.split(".")
    return submodules[0] if package == "irl_agents" and submodules else package


IMPORTS = {module: set(list_imports(module)) for module in MODULES}


def test_import_graph_is_acyclic():
    TopologicalSorter(IMPORTS).prepare()  # raises CycleError, which names the cycle


def test_cycle_check_detects_function_level_import():
    assert "irl_agents.io.demonstration_table" in IMPORTS["irl_agents.data.demonstrations"]
    with pytest.raises(CycleError):
        TopologicalSorter(IMPORTS | {"irl_agents.io.table": {"irl_agents.data.demonstrations"}}).prepare()


def test_layers_do_not_import_higher_layers():
    # The top-level package exports from every layer, so only the CLI may import it.
    order = ["irl_envs", *LAYERS[:-1], "irl_agents", "cli", "__main__"]
    violations = [
        f"{module} imports {name}"
        for module, names in IMPORTS.items()
        for name in names & MODULES.keys()
        if order.index(get_layer(name)) > order.index(get_layer(module))
    ]
    assert violations == []


def test_library_does_not_import_builtin_envs():
    stored_entry_points = {"irl_envs.gridworld", "irl_envs.two_goals", "irl_envs.highway"}
    violations = [
        f"{module} imports {name}"
        for module, names in IMPORTS.items()
        for name in names
        if name.startswith("irl_envs.worlds") or name in stored_entry_points
        if not module.startswith("irl_envs.worlds") and module not in stored_entry_points
    ]
    assert violations == []


def test_ui_libraries_are_imported_only_by_allowed_layers():
    violations = [
        f"{module} imports {name}"
        for module, names in IMPORTS.items()
        for name in names
        if get_layer(name) in ALLOWED_LAYERS_BY_LIBRARY
        and get_layer(module) not in ALLOWED_LAYERS_BY_LIBRARY[get_layer(name)]
    ]
    assert violations == []


@pytest.mark.parametrize(
    ("code", "extra_forbidden"),
    [
        ("import irl_envs, irl_agents", ["scipy"]),
        ("import gymnasium as gym; e = gym.make('irl_envs:TwoGoals-v0'); e.reset(); e.step(0)", []),
        ("from irl_agents.cli import app; app(['train', '--help'], standalone_mode=False)", ["scipy"]),
    ],
)
def test_startup_does_not_import_slow_libraries(code, extra_forbidden):
    script = f"{code}; import sys; print(*sys.modules, file=sys.stderr)"
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, timeout=60
    )
    forbidden = {"pygame", "sklearn", "numba", "matplotlib", "pandas", *extra_forbidden}
    assert forbidden & set(process.stderr.split()) == set()


@pytest.mark.parametrize("package", [irl_envs, irl_agents])
def test_all_exports_are_importable(package):
    assert all(getattr(package, name) is not None for name in package.__all__)
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "no_such_name")


@pytest.mark.parametrize("package", ["irl_envs", "irl_agents"])
def test_importing_either_package_registers_envs(package):
    subprocess.run(
        [sys.executable, "-c", f"import gymnasium, {package}; gymnasium.spec('TwoGoals-v0')"], check=True
    )

"""``Fit`` and its subclasses.

Importing the package imports every module, so that loading a fit can look up its class by name alone.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

"""`--import`: running a user's module for what it registers."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from oshot_sga.utils.errors import UserError


def import_all(names: Sequence[str]) -> None:
    """Import module names, also from the working folder, and paths of .py files."""
    for name in names:
        path = Path(name)
        folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
        sys.path.append(str(folder.resolve()))
        found = find_spec(module.partition(".")[0]) if module[:1].isidentifier() else None
        if found is None or (path.suffix == ".py" and not path.is_file()):
            raise UserError(f"--import {name}: no such module or file.")
        if path.suffix == ".py" and not (found.origin and path.samefile(found.origin)):
            raise UserError(f"--import {name}: another module is called {module}. Rename the file.")
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"--import {name}: {error}.") from error

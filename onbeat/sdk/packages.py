"""Where Python finds a file that may be part of a package."""

import os


def import_root(path: str) -> str:
    """The folder that a file is imported from: its own, or the one above its outermost package."""
    folder, name = os.path.split(path)
    if name.endswith(".py") and name.count(".") == 1:
        while os.path.basename(folder).isidentifier() and os.path.isfile(os.path.join(folder, "__init__.py")):
            folder = os.path.dirname(folder)
    return folder

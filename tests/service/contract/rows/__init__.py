"""One row for each operation: how each interface spells it, and who may perform it.

`$name` stands for a value that the row's `given` function makes. Each module here has `ROWS`.
"""

import pkgutil
from importlib import import_module

ROWS = {
    name: row
    for module in pkgutil.iter_modules(__path__)
    for name, row in import_module(f"{__name__}.{module.name}").ROWS.items()
}

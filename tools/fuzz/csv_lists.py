"""Write the first inputs of csv_lists.cpp into the folder given: a few spellings, under each choice of options."""

import sys
from itertools import product
from pathlib import Path

_CELLS = (
    ["[1, -22, 333]", "{4,NULL}", "[]", "5|6", f"{list(range(1000, 1040))}"],
    ["[0.5 -1e-3\n 2.]", "[0.123456789012, nan]"],
    ["['a', \"it's\"]", "{a,b c}", "Action|Comedy", " "],
)

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for number, (options, cells) in enumerate(product(range(12), _CELLS)):
    (folder / f"lists-{number}").write_bytes(bytes([options]) + "\0".join(cells).encode())

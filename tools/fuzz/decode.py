"""Write the first inputs of decode.cpp into the folder given: a block of each type, in each style."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from tests.support.blocks import STYLES, TYPES, parquet_bytes, random_table

folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
folder.mkdir(parents=True, exist_ok=True)
for number, (kind, style, missing) in enumerate(
    product([*TYPES, *map(pa.list_, TYPES[::3] + TYPES[-3:])], STYLES.values(), (0, 0.2))
):
    table = random_table(rng, [kind], int(rng.integers(1, 300)), missing)
    block = parquet_bytes(table, store_schema=False, **style)
    (folder / f"block-{number}").write_bytes(len(table).to_bytes(2, "little") + block)
for period in (1, 3, 12, 40):
    text = rng.bytes(period) * 30 + rng.bytes(20)
    compressed = pa.compress(text, "lz4_raw", asbytes=True)
    (folder / f"lz4-{period}").write_bytes(len(text).to_bytes(2, "little") + compressed + bytes(32))

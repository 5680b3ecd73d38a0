"""Small Parquet blocks of every stored type, in every way that csv2wds has written them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from csv2wds.types import column_type

INTEGERS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
TIMES = [pa.date32(), pa.timestamp("us"), pa.timestamp("ns", "Asia/Tokyo")]
TYPES = [*INTEGERS, *TIMES, pa.float32(), pa.float64(), pa.bool_(), pa.string()]

# Arguments of `ParquetWriter`. The version of pages, and whether they have a limit of rows, depend on pyarrow's.
STYLES = {
    f"{name}-v{version[0]}": {**settings, "data_page_version": version}
    for version in ("1.0", "2.0")
    for name, settings in {
        "delta": {"compression": "none", "delta": True},
        "plain": {"compression": "none"},
        "lz4": {"compression": "lz4"},
        "dictionary": {"compression": "lz4", "dictionary": True},
        "pages": {"compression": "lz4", "delta": True, "dictionary": True, "data_page_size": 64},
    }.items()
}


def random_column(rng, kind, rows, missing=0.0):
    """Integers have a random width, and sometimes lie at the edge of their type or of 32 bits."""
    if kind.num_fields:
        return random_lists(rng, kind, rows, missing)
    if kind == pa.string():
        words = ["".join(rng.choice(list("ab\0é"), size)) for size in rng.integers(0, 20, rng.integers(1, 200))]
        values = np.array(words)[rng.integers(0, len(words), rows)].tolist()
    elif kind == pa.bool_():
        values = rng.random(rows) < rng.choice([0.02, 0.5])
    elif pa.types.is_floating(kind):
        values = rng.normal(size=rows) * 10.0 ** rng.integers(-9, 7, rows)
        odd = rng.choice([0.0, -0.0, np.inf, np.nan, 65519.99, 65520, 2049, 2051, 2**-25, 1e38], rows)
        values = np.where(rng.random(rows) < 0.2, odd, values).astype(f"f{kind.byte_width}")
    else:
        low, high = column_type(kind).limits
        low, high = (low // 2, high // 2) if pa.types.is_timestamp(kind) else (low, high)
        middle, reach = [0, 0, low, high, min(high, 2**31)][rng.integers(5)], 1 << int(rng.integers(kind.bit_width + 1))
        dtype = f"{'i' if low else 'u'}{kind.byte_width}"
        values = rng.integers(max(low, middle - reach), min(high, middle + reach), rows, dtype, endpoint=True)
    gaps = np.repeat(rng.random(rows) < missing, rng.choice([1, 30]))[:rows]
    return pa.array(values, kind if kind == pa.string() else None, mask=gaps).view(kind)


def random_lists(rng, kind, rows, missing=0.0):
    """Lists or vectors of which some are missing, as are some of their items. Lists are often empty, or one is long."""
    lengths = rng.integers(0, rng.choice([2, 9, 80]), rows)
    lengths[rng.integers(rows)] = rng.choice([1, 700])
    lengths = np.full(rows, kind.list_size) if pa.types.is_fixed_size_list(kind) else lengths
    items = random_column(rng, kind.value_type, int(lengths.sum()), missing * rng.integers(2))
    return column_type(kind).assemble(lengths, items, rng.random(rows) >= missing)


def random_table(rng, types, rows, missing=0.0):
    return pa.table({f"c{at}": random_column(rng, kind, rows, missing) for at, kind in enumerate(types)})


def parquet_bytes(table, delta=False, dictionary=False, **settings):
    kinds = {field.name + ".list.element" * field.type.num_fields: column_type(field.type) for field in table.schema}
    encodings = {path: kind.scalar.encoding for path, kind in kinds.items()}
    for at, kind in enumerate(kinds.values()):
        if kind.family == "list":
            table = table.set_column(at, table.field(at).name, kind.without_length(table[at].combine_chunks()))
    pq.write_table(
        table,
        sink := pa.BufferOutputStream(),
        column_encoding={name: "DELTA_BINARY_PACKED" for name, each in encodings.items() if delta and each == "delta"},
        use_dictionary=[name for name, each in encodings.items() if dictionary and each == "dictionary"],
        write_statistics=False,
        **({"write_batch_size": 37, "dictionary_pagesize_limit": 500} if "data_page_size" in settings else {}),
        **settings,
    )
    return sink.getvalue().to_pybytes()

"""Rows whose every value follows from their number, so that any row can be checked wherever it turns up."""

import numpy as np
import pandas as pd
import pyarrow as pa


def numbered(rows, first=0):
    ids = np.arange(first, first + rows)
    return pd.DataFrame({"id": ids, "half": ids / 2, "label": ids % 3, "name": [f"row {id_}" for id_ in ids]})


def write_csv_files(folder, rows, files=1, first=0):
    """`part-1.csv`, `part-2.csv`... with `rows` numbered rows between them."""
    folder.mkdir(parents=True, exist_ok=True)
    edges = np.linspace(first, first + rows, files + 1).astype(int)
    for part in range(files):
        numbered(edges[part + 1] - edges[part], edges[part]).to_csv(folder / f"part-{part + 1}.csv", index=False)
    return folder


def flights_like(rows):
    """Made-up rows with the columns of the 2013 New York flights. Delays and air times can be learned."""
    rng = np.random.default_rng(0)
    hour, minute, month, day = (rng.integers(*span, rows) for span in ((5, 23), (0, 60), (1, 13), (1, 29)))
    carrier, distance = rng.integers(0, 4, rows), rng.integers(100, 2600, rows)
    dep_delay = rng.poisson(hour + 5 * carrier) - 10
    frame = pd.DataFrame({"year": 2013, "month": month, "day": day, "dep_time": hour * 100 + minute})
    frame = frame.assign(sched_dep_time=frame.dep_time, dep_delay=dep_delay, arr_time=2300, sched_arr_time=2300)
    frame = frame.assign(
        arr_delay=dep_delay + rng.integers(-3, 4, rows), carrier=np.array(["AA", "B6", "DL", "UA"])[carrier]
    )
    frame = frame.assign(flight=rng.integers(1, 50, rows), tailnum=[f"N{n}" for n in rng.integers(100, 150, rows)])
    frame = frame.assign(origin=rng.choice(["EWR", "JFK", "LGA"], rows), dest=rng.choice(["IAH", "MIA", "ORD"], rows))
    frame = frame.assign(air_time=20 + distance // 8, distance=distance, hour=hour, minute=minute)
    frame["time_hour"] = pd.to_datetime(frame[["year", "month", "day", "hour"]], utc=True)
    for name in ("dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"):
        frame[name] = frame[name].astype("Int64").mask(np.arange(rows) % 40 == 7)
    return frame


def with_lists(rows):
    """Rows with a vector, a list of numbers and one of text. Some of each are missing, empty, or lack an item."""
    vectors = [None if row % 11 == 5 else [row, None if row % 13 == 6 else 0.5, -row] for row in range(rows)]
    histories = [None if row % 7 == 4 else list(range(row, row + row % 5)) for row in range(rows)]
    tags = [[["a"], ["b", "a", 'c, "d"'], [], None, ["", None]][row % 5] for row in range(rows)]
    return pa.table(
        {
            "id": range(rows),
            "vector": pa.array(vectors, pa.list_(pa.float32(), 3)),
            "history": pa.array(histories, pa.list_(pa.int32())),
            "tags": tags,
        }
    )

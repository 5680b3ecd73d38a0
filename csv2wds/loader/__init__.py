"""`Loader`, which carries out the plan in five stages. `feed.py` connects them.

    select.py    which samples this process reads     -> BufferPlan     for each shuffle buffer
    fetch.py     their blocks' bytes, read ahead      -> bytes          for each block
    decode.py    columns, with one record a sample    -> Samples        for each block
    shuffle.py   final dtypes, at shuffled places     -> BufferSlice    for each shuffle buffer
    batch.py     copies of consecutive samples        -> SampleArrays   for each step

A source's `View` says how rows become samples, and `selection.py` gives its counts to the plan. Tars with no manifest
replace the first three stages (`wds/tars.py`). Integrations use `adapter.py`.
"""

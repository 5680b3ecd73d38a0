"""`convert`: sources to shards.

run.py       locks the destinations, finds the sources (inputs.py, append.py), calls the engine, and commits
engine.py    units -> [count] -> [reorder] -> encoded blocks -> shards, as rounds of tasks on an executor
tasks.py     what those tasks do to rows: routing.py (filter and split), reorder.py (shuffle and sort), and encoding
             packed_files.py adds the files that rows name, before any of that
executors/   where tasks run: on this machine's threads, or on Ray
resume.py    keeps the finished shards of a run that was stopped
indexing/    `csv2wds index`, which writes no shards
"""

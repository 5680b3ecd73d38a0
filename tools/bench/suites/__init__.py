"""Each suite is a module whose `run(bench)` returns its figures. A ratio is only ever taken within one race."""

SUITES = {
    "load": "against the peers: four corpora, three stores, one and two ranks",
    "convert": "against the peers: four corpora",
    "lists": "against the peers: vectors and histories. Also a vocabulary of 5 million, and very long lists",
    "views": "filters, folds, balance, windows and groups on the flights, and converting with --sort-by",
    "files": "against the peers: packing, indexing and loading files of 100 KB. Also memory, and the shuffle",
    "options": "what each option costs, the shuffle's quality, and the command's imports",
    "kernels": "the portable path beside 0.1.0, and the share of a conversion that holds the GIL",
    "cores": "converting on 2 to 16 cores, if the machine has them",
    "scale": "ten times the data, latency, many files, wide and long rows",
    "cluster": "a job of 1,024 ranks, and what the store sees",
    "soak": "50 epochs with one request in ten failing",
}

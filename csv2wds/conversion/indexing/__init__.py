"""`csv2wds index`: makes a dataset of WebDataset tars that others wrote, by reading them once and changing none."""

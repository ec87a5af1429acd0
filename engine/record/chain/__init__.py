"""The hash chain and the signatures that cover a record as it is written."""

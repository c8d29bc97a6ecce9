"""Checks Convolt's results, then times it beside other engines. Run `python -m bench --help`."""

"""One HTML page that opens offline, with its figures and tables as files for a paper."""

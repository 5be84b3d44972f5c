"""The instruments. Those of the timeline are listed in `table`, and built on what `timeline/` gives them."""

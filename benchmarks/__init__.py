"""`make bench`: the project beside what a researcher would use instead. docs/speed.md has the method."""

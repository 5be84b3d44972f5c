"""The activation oracle as an instrument: where it is pointed, how it is asked, how one is trained."""

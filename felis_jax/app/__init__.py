"""`Classifier`, the record of a run, and the `felis` command around them."""

"""Products, decompositions and array helpers. They know no network."""

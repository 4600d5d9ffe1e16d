"""The `fit_*` and `init_*` functions."""

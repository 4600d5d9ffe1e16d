"""Classification, regression and density estimation."""

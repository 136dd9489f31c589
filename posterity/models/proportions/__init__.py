"""The Beta-binomial model of one proportion, its tests, and comparisons of several."""

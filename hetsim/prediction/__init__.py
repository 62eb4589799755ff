"""What every study builds on: the predictor, the search and the results."""

"""`compare`, with the papers' baselines and studies. No other package imports it."""

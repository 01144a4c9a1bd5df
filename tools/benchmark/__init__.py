"""Export the benchmark models and race Tensmith against its peers."""

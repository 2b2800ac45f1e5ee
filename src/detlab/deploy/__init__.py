"""Export, runtimes, latency and prediction."""

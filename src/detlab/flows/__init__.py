"""The DAG as a Prefect flow."""

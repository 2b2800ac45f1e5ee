"""The assigner and the detection losses."""

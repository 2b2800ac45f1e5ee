"""YOLO-DoS and its blocks."""

"""YOLO-DoS: A Lightweight Small Object Detection Algorithm for UAV Drone Aerial Images."""

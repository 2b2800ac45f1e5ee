"""From images to boxes, on any runtime."""

from detlab.selftest.stock import lend_font, read_hashed, stock_recipe, stock_trainer, yolo_copy

__all__ = ["lend_font", "read_hashed", "stock_recipe", "stock_trainer", "yolo_copy"]

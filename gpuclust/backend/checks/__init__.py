"""Each module's `check_*(backend)` runs a primitive on a small ragged case, beside plain float64 NumPy."""

"""The measurements behind the docs' tables, as `gmpcaps reproduce` runs them."""

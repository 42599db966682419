"""What the SPANK plugin hands over: one module for each of its hooks."""

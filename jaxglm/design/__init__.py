"""A table and a formula become arrays and names. Nothing here knows of JAX."""

"""A table and a formula become arrays and names. Nothing here knows of JAX.

Start at `reading`. It parses the formula (`formula`), finds its columns (`scope`, `table`), selects the complete rows
(`rows`) and learns to build the matrix (`encoder`). The result is a `ModelFrame`, which holds a `Design`.
"""

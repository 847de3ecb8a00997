"""The saved format: a fitted model without its rows, as a JSON file.

`files` writes and reads the file. `design`, `fit` and `batch` each turn one record into plain values (`stored_*`) and
back (`restored_*`), and on the way back they check all that a file says twice.
"""

"""Where and how arrays are computed on: precision, devices, threads, padding and tiles."""

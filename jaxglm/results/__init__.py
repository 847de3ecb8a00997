"""What users get back: `Fit` and `Fits`, with their predictions and summaries."""

"""One model: fitting it, and describing and predicting from the result."""

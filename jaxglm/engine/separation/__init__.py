"""Settling exactly whether a likelihood rises for ever, and in which directions."""

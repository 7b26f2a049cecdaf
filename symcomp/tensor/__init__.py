"""The language that users write models in."""

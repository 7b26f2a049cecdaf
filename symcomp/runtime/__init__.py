"""The functions that users make and call."""

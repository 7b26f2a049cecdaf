"""Immutable, interned expression nodes and the ways to walk them."""

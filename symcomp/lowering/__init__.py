"""Graphs to fused loop nests, with no target's syntax."""

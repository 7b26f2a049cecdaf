"""The loop form: graphs as fused loop nests, with no target's syntax."""

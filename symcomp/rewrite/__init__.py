"""The rewrite engine, its rules and the phases that apply them."""

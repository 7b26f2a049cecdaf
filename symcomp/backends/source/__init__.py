"""What the source of every target shares: names, expressions and line breaks."""

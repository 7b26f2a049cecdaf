"""Ways to see into graphs and compiled functions. Nothing here is imported until it is used."""

"""What an exported module embeds in the place of symcomp's runtime."""

"""Rules that hold for real numbers inside the domain. They run only on request."""

"""Linen modules: encoders, which turn each text into one vector, and the network around them."""

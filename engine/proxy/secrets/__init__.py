"""Finds known secrets in requests before they leave, and gives models stand-ins for them."""

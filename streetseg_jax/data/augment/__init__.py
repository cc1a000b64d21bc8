"""Training crops, and the changes made to them."""

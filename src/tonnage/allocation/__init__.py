"""Cost allocation: whose pods a cluster's bill is for."""

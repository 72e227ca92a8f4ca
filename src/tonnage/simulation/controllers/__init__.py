"""Things that act on a cluster at times of their own, and the driver that steps them."""

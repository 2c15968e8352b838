"""`memslope status`: shows what the controller has written on pods, read with the user's own rights."""

"""What the bucket says about itself: topic names, progress, and the store's stamp."""

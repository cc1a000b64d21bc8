"""From frames to labels with a stored model. Nothing here imports training."""

"""How real skills relate in pretrained language models."""

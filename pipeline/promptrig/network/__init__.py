"""Pretrained backbones, and a forward pass and beam search over their modules without padding."""

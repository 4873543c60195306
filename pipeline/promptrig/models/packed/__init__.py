"""The fast backend for BART and T5. It calls transformers' modules, and skips all padding."""

"""Every family of models in the installed transformers, with each method."""

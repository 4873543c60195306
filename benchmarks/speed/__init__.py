"""promptrig against PEFT with transformers' Trainer: python -m benchmarks.speed --help"""

"""A DVC project for users' own tasks, outside the checkout."""

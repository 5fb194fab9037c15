"""Settings: declaring them, and reading them from recipes, flags and keywords. Nothing here imports torch."""

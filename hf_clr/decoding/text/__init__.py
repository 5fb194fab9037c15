"""What is carried round the model, such as layout, tags and terms, and the checks of each line."""

"""What every kind of corpus needs: finding it, reading its lines, and caching what is made from it."""

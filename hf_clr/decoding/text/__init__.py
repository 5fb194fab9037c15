"""Keep layout, tags and terms intact through a translation, and check each translated line."""

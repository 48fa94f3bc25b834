"""One reader for each manifest format. All yield the same records."""
